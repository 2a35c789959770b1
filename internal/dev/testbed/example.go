package testbed

import (
	"log"
	"os"

	"github.com/jetbind/jetbind/internal/embedded"
)

// ExampleServer starts an empty server for an Example, which has no *testing.T to
// give to jetstreamtest. stop ends it and removes its files.
func ExampleServer() (url string, stop func()) {
	dir, err := os.MkdirTemp("", "jetbind-example-")
	if err != nil {
		log.Fatal(err)
	}
	server, err := embedded.Start(embedded.Options(dir))
	if err != nil {
		log.Fatal(err)
	}
	return server.ClientURL(), func() {
		embedded.Stop(server)
		_ = os.RemoveAll(dir)
	}
}
