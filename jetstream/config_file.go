package jetstream

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"github.com/jetbind/jetbind/internal/configfile"
	"github.com/jetbind/jetbind/internal/planner"
)

// LoadConfig reads a file for [ParseConfig].
func LoadConfig(path string) (Config, error) {
	data, err := configfile.ReadFile(path)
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
// Inside {} or [], such a value needs quotes. One that could be misread, such as
// the duration 6M, is refused.
//
// The error matches [ErrInvalidConfig] and lists every fault with its line.
// Rules between keys are left to [NewModule], so that code can add to the result.
func ParseConfig(data []byte) (Config, error) {
	var cfg Config
	zeroed, err := planner.Parse(data, &cfg, shorthand)
	if err != nil {
		return Config{}, err
	}
	cfg.zeroed = zeroed
	return cfg, nil
}

// shorthand spells out the tables that a file may write as a single word.
func shorthand(t reflect.Type, value string) map[string]string {
	switch t {
	case reflect.TypeFor[ManagementConfig]():
		return map[string]string{"stream": value, "consumer": value}
	case reflect.TypeFor[DLQConfig]():
		on, err := strconv.ParseBool(strings.ToLower(value))
		if err == nil {
			return map[string]string{"disabled": strconv.FormatBool(!on)}
		}
	}
	return nil
}
