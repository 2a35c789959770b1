package configfile

import (
	"io"
	"os"
)

const maxBytes = 1 << 20

// ReadFile returns a file's text for [Decode]. Of a file that is too large it reads only
// as much as it takes for Decode to say so.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return io.ReadAll(io.LimitReader(file, maxBytes+1))
}
