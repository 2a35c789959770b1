package msgpack_test

import (
	"fmt"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/msgpack"
)

func ExampleCodec() {
	cfg := jetstream.Config{Name: "orders"}
	cfg.Targets = map[string]jetstream.TargetConfig{"metering": {Codec: msgpack.Codec{}}}

	type reading struct {
		ID int `json:"id"`
	}
	body, err := cfg.Targets["metering"].Codec.Marshal(reading{ID: 7})
	fmt.Printf("% x %v\n", body, err)
	// Output: 81 a2 69 64 07 <nil>
}
