package testbed

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/jetbind/jetbind/internal/backoff"
)

const pgBouncerConfig = `[databases]
* = host=127.0.0.1 port=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
server_reset_query = DISCARD ALL
server_reset_query_always = 1
`

// Pooler starts a PgBouncer in transaction mode in front of the server, until the test
// ends, and returns its DSN. It wipes each session after every transaction, so that
// nothing which depends on one can work by luck.
func (p *PostgresServer) Pooler(t testing.TB) string {
	t.Helper()
	program := Program(t, "pgbouncer", "/usr/sbin/pgbouncer")
	port := strconv.Itoa(FreePort())
	config := "pgbouncer-" + port + ".ini"
	for name, text := range map[string]string{
		config:  fmt.Sprintf(pgBouncerConfig, p.port, port),
		"users": fmt.Sprintf("%q %q\n", "jetbind", p.password),
	} {
		err := os.WriteFile(filepath.Join(p.dir, name), []byte(text), 0o644) // Only the server's user can enter p.dir.
		if err != nil {
			t.Fatal(err)
		}
	}
	cmd := exec.CommandContext(context.Background(), program, "--quiet", config)
	cmd.Dir, cmd.SysProcAttr, cmd.Stderr = p.dir, p.owner, t.Output()
	err := cmd.Start()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for backoff.Sleep(ctx, 20*time.Millisecond) {
		err = p.command("pg_isready", "--host=127.0.0.1", "--port="+port, "--username=jetbind", "--dbname=postgres").Run()
		if err == nil {
			return p.dsnAt(port)
		}
	}
	t.Fatalf("PgBouncer did not become ready: %v", err)
	return ""
}
