package natsconfig

// BucketPrefix starts the name of a key-value bucket's stream.
const BucketPrefix = "KV_"

// Below these sizes a bucket refuses every key: a short value with its headers takes
// up to 80 bytes, and its stored record a few hundred.
const (
	MinBucketValue = 128
	MinBucketBytes = 1024
)
