package jetstream

import (
	"fmt"
	"io"
	"os"
	"reflect"
	"strconv"
	"strings"

	"github.com/jetbind/jetbind/internal/table"
)

const maxConfigBytes = 1 << 20

// LoadConfig reads a file for [ParseConfig].
func LoadConfig(path string) (Config, error) {
	file, err := os.Open(path)
	if err != nil {
		return Config{}, fmt.Errorf("load config: %w", err)
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, maxConfigBytes+1))
	if err != nil {
		return Config{}, fmt.Errorf("load config: %w", err)
	}
	cfg, err := ParseConfig(data)
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", path, err)
	}
	return cfg, nil
}

// ParseConfig reads a [Config] from at most 1 MiB of YAML or JSON.
//
// Durations are written as 30s or 7d, and sizes as 512MiB. In a value, ${VAR} is
// taken from the environment, where it must be set, and $${VAR} is that text.
// The error matches [ErrInvalidConfig] and lists every fault with its line.
// Rules between keys are left to [NewModule], so that code can add to the result.
func ParseConfig(data []byte) (Config, error) {
	if len(data) > maxConfigBytes {
		return Config{}, fmt.Errorf("%w: it is larger than 1 MiB", ErrInvalidConfig)
	}
	var cfg Config
	zeroed, problems := table.Decode(data, &cfg, shorthand)
	if err := problems.Err(ErrInvalidConfig); err != nil {
		return Config{}, err
	}
	cfg.zeroed = zeroed
	return cfg, nil
}

func shorthand(t reflect.Type, value string) map[string]string {
	switch t {
	case reflect.TypeFor[ManagementConfig]():
		return map[string]string{"stream": value, "consumer": value}
	case reflect.TypeFor[DLQConfig]():
		if on, err := strconv.ParseBool(strings.ToLower(value)); err == nil {
			return map[string]string{"disabled": strconv.FormatBool(!on)}
		}
	}
	return nil
}
