package wire

// WidenedAt is in the metadata of a consumer whose filters Auto has widened. It
// holds the stream's first sequence at that moment: what had left the stream by
// then may have been on subjects that the consumer did not ask for.
const WidenedAt = "jetbind-widened-at"
