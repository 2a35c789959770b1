package protobuf_test

import (
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/protobuf"
)

func ExampleCodec() {
	var cfg jetstream.Config
	cfg.Topics = map[string]jetstream.TopicConfig{"metering": {Codec: protobuf.Codec{}}}
}
