package testbed

import (
	"log"
	"os"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/jetbind/jetbind/internal/embedded"
)

// ServeIfChild turns the process into a server when it is started as nats-server is,
// so that a program can be the [Node.Binary] of its own nodes.
func ServeIfChild() {
	if len(os.Args) < 3 || os.Args[1] != "-c" {
		return
	}
	opts, err := server.ProcessConfigFile(os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	_, err = embedded.Start(opts)
	if err != nil {
		log.Fatal(err)
	}
	for parent := os.Getppid(); os.Getppid() == parent; {
		time.Sleep(time.Second)
	}
	os.Exit(0)
}
