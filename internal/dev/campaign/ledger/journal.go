package ledger

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
)

// Record says that a handler is about to return success.
type Record struct {
	ID       int
	Sequence uint64
	// At is the time, in Unix nanoseconds.
	At int64
	// Process tells apart every process that the campaign has started.
	Process  uint32
	Path     Path
	Receiver uint8
	// Retried says that the message came from the DLQ.
	Retried bool
}

// recordSize divides the size of a page, so a write that a kill cuts short still
// ends with a whole record.
const recordSize = 32

// Journal is the file to which all handlers, in all processes, append their records.
// That puts the records in one order, and keeps them when a process is killed.
type Journal struct {
	file *os.File
	read int64
}

// OpenJournal creates the file if it is missing.
func OpenJournal(name string) (*Journal, error) {
	file, err := os.OpenFile(name, os.O_CREATE|os.O_RDWR|os.O_APPEND, 0o600)
	return &Journal{file: file}, err
}

// Close closes the file.
func (j *Journal) Close() error { return j.file.Close() }

// Append is safe for concurrent use.
func (j *Journal) Append(records ...Record) error {
	data := make([]byte, 0, len(records)*recordSize)
	for _, r := range records {
		var retried byte
		if r.Retried {
			retried = 1
		}
		data = binary.LittleEndian.AppendUint64(data, uint64(r.ID))
		data = binary.LittleEndian.AppendUint64(data, r.Sequence)
		data = binary.LittleEndian.AppendUint64(data, uint64(r.At))
		data = binary.LittleEndian.AppendUint32(data, r.Process)
		data = append(data, byte(r.Path), r.Receiver, retried, 0)
	}
	_, err := j.file.Write(data)
	return err
}

// ReadNew passes on the records that were appended since its last call.
func (j *Journal) ReadNew(each func(Record)) error {
	var buffer [512 * recordSize]byte
	for {
		n, err := j.file.ReadAt(buffer[:], j.read)
		for data := buffer[:n]; len(data) >= recordSize; data = data[recordSize:] {
			each(decode(data))
			j.read += recordSize
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func decode(data []byte) Record {
	return Record{
		ID:       int(binary.LittleEndian.Uint64(data)),
		Sequence: binary.LittleEndian.Uint64(data[8:]),
		At:       int64(binary.LittleEndian.Uint64(data[16:])),
		Process:  binary.LittleEndian.Uint32(data[24:]),
		Path:     Path(data[28]),
		Receiver: data[29],
		Retried:  data[30] == 1,
	}
}
