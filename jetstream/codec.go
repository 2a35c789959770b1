package jetstream

// Codec turns payloads into bytes and back. It is used concurrently.
//
// A []byte payload bypasses it, and an empty body is the zero value.
type Codec interface {
	Marshal(v any) ([]byte, error)
	Unmarshal(data []byte, v any) error
}
