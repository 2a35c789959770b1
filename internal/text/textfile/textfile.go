// Package textfile reads the files that users give to the infrastructure tools.
package textfile

import (
	"errors"
	"io"
	"io/fs"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxBytes is the most that is read.
const MaxBytes = 256 << 20

// ErrTooLarge means that the input is longer than [MaxBytes].
var ErrTooLarge = errors.New("the input is larger than 256 MiB")

// ReadAll returns the text of r as UTF-8, without a byte order mark. It also reads
// UTF-16 that starts with such a mark, as PowerShell writes when output is redirected.
func ReadAll(r io.Reader) ([]byte, error) {
	file, ok := r.(interface{ Stat() (fs.FileInfo, error) })
	if ok {
		info, err := file.Stat()
		if err == nil && info.Size() > MaxBytes {
			return nil, ErrTooLarge
		}
	}
	limited := &io.LimitedReader{R: r, N: MaxBytes + 1}
	text, err := io.ReadAll(transform.NewReader(limited, unicode.BOMOverride(transform.Nop)))
	if limited.N == 0 {
		return nil, ErrTooLarge
	}
	return text, err
}
