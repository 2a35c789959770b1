package jetstream

import (
	"encoding/json"
	"fmt"
	"maps"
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
// Durations are written as 30s or 7d, and sizes as 512MiB; MB is a power of 1000. A
// single value stands for a list of one. A value that could be misread, such as the
// duration 6M, is refused.
//
// In a value, ${VAR} is taken from the environment, where it must be set.
// ${VAR:-default} gives the default if the variable is unset or empty, and
// ${VAR-default} only if it is unset; a default ends at the first "}". $${VAR} is that
// text itself. Inside {} or [], such a value needs quotes.
//
// The error matches [ErrInvalidConfig] and lists every fault with its line.
// Rules between keys are left to [NewModule], so that code can add to the result.
func ParseConfig(data []byte) (Config, error) { return parseConfig(configfile.File(data)) }

func parseConfig(source configfile.Source) (Config, error) {
	var cfg Config
	zeroed, err := planner.Parse(source, &cfg, shorthand)
	if err != nil {
		return Config{}, err
	}
	cfg.zeroed = zeroed
	return cfg, nil
}

// UnmarshalYAML lets a Config be a field of the application's own YAML, with the rules
// of [ParseConfig] and the lines of the whole file. This form of the method is the one
// that go.yaml.in/yaml, gopkg.in/yaml and goccy/go-yaml all call.
//
// What the YAML leaves out stays as it was in c, and after an error all does.
func (c *Config) UnmarshalYAML(unmarshal func(any) error) error {
	return c.update(configfile.YAMLField(unmarshal))
}

// UnmarshalJSON is as [Config.UnmarshalYAML], for encoding/json and for the YAML
// libraries that go through it. An error names the keys at fault, but not their lines.
func (c *Config) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	return c.update(configfile.JSONField(data))
}

func (c *Config) update(source configfile.Source) error {
	read, err := parseConfig(source)
	if err != nil {
		return err
	}
	configfile.Overlay(c, read, "", read.zeroed)
	if read.zeroed != nil {
		// A copy of c may share the map, so it is replaced and not changed.
		maps.Copy(read.zeroed, c.zeroed)
		c.zeroed = read.zeroed
	}
	return nil
}

// MarshalYAML gives what a file can say of c, in the form that [ParseConfig] reads.
// That includes the credentials.
func (c Config) MarshalYAML() (any, error) { return configfile.Encode(c, c.zeroed), nil }

// MarshalJSON is as [Config.MarshalYAML].
func (c Config) MarshalJSON() ([]byte, error) { return json.Marshal(configfile.Encode(c, c.zeroed)) }

// shorthand spells out the tables that a file may write as a single word.
func shorthand(t reflect.Type, value string) map[string]string {
	switch t {
	case reflect.TypeFor[ManagementConfig]():
		return map[string]string{"stream": value, "consumer": value}
	case reflect.TypeFor[DLQConfig](), reflect.TypeFor[RetryQueueConfig]():
		on, err := strconv.ParseBool(strings.ToLower(value))
		if err == nil {
			return map[string]string{"disabled": strconv.FormatBool(!on)}
		}
	}
	return nil
}
