package jetstream

import (
	"fmt"
	"io"
	"maps"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/jetbind/jetbind/internal/configfile"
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
// Inside {} or [], such a value needs quotes. One that could be misread, such as
// the duration 6M, is refused.
//
// The error matches [ErrInvalidConfig] and lists every fault with its line.
// Rules between keys are left to [NewModule], so that code can add to the result.
func ParseConfig(data []byte) (Config, error) {
	if len(data) > maxConfigBytes {
		return Config{}, fmt.Errorf("%w: it is larger than 1 MiB", ErrInvalidConfig)
	}
	var cfg Config
	zeroed, problems := configfile.Decode(data, &cfg, shorthand)
	cfg.zeroed = zeroed
	checkEmptyValues(&problems, cfg)
	if err := problems.Err(ErrInvalidConfig); err != nil {
		return Config{}, err
	}
	return cfg, nil
}

// checkEmptyValues refuses an empty text where its writer would expect "none" and
// get the default. Only a file can tell such a text from a key that is left out.
func checkEmptyValues(problems *configfile.Problems, cfg Config) {
	root := inherit(cfg, defaultConnection, "", ConnectionConfig{})
	refuse := func(key, cause string) {
		if line, isEmpty := cfg.zeroed[key]; isEmpty {
			problems.Add(fmt.Sprintf("line %d: %s", line, key), "is empty, but %s; leave the key out for the default", cause)
		}
	}
	const needsPrefix = "subjects need a prefix, such as the first token of the patterns"
	for _, k := range kinds {
		top := k.config(root)
		for _, rule := range []struct{ key, inherited, cause string }{
			{k.key + ".subject_prefix", top.SubjectPrefix, needsPrefix},
			{k.key + ".consumer.durable_name", top.Consumer.DurableName, "the consumer is always durable"},
		} {
			refuse(rule.key, rule.cause)
			if rule.inherited != "" { // on a connection, an empty text then takes it back
				continue
			}
			for _, name := range slices.Sorted(maps.Keys(cfg.Connections)) {
				refuse("connections."+name+"."+rule.key, rule.cause)
			}
		}
		for _, name := range slices.Sorted(maps.Keys(cfg.Targets)) {
			refuse("targets."+name+"."+k.key+".subject_prefix", needsPrefix)
		}
	}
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
