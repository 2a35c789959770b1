package wire

// Metadata of a backfill: a temporary consumer that goes back for the messages which
// another consumer had passed over before its filters were widened.
const (
	// BackfillExcept holds the filters that the other consumer had before, with spaces
	// between them. What they match has been delivered already.
	BackfillExcept = "jetbind-backfill-except"
	// BackfillBefore holds the stream's last sequence just before the widening, and
	// BackfillEnd that at some time after it.
	BackfillBefore = "jetbind-backfill-before"
	BackfillEnd    = "jetbind-backfill-end"
)

// BackfillNames returns the names that the backfills of a consumer can have. They are
// fixed so that permissions can list them, and there are two so that a deploy can add a
// handler while that of the deploy before is still catching up.
func BackfillNames(consumer string) []string {
	return []string{consumer + "__backfill1", consumer + "__backfill2"}
}
