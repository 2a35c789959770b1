package testbed

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jetbind/jetbind/internal/backoff"
)

var errNoPostgres = errors.New("PostgreSQL is not installed: initdb is neither under /usr/lib/postgresql nor on PATH")

// Postgres returns the DSN of a server that ends with the test.
func Postgres(t testing.TB) string {
	t.Helper()
	NeedPostgres(t)
	dsn, stop, err := StartPostgres()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(stop)
	return dsn
}

// NeedPostgres skips the test without PostgreSQL, or fails it in CI.
func NeedPostgres(t testing.TB) {
	t.Helper()
	_, err := postgresBin()
	if err != nil {
		lacks(t, err.Error())
	}
}

// StartPostgres starts an empty server on loopback, which does not sync its
// files. stop ends it and removes them.
func StartPostgres() (dsn string, stop func(), err error) {
	p, err := NewPostgres()
	if err != nil {
		return "", nil, err
	}
	return p.DSN(), sync.OnceFunc(p.Stop), nil
}

// NewPostgres is [StartPostgres] for a caller that needs more of the server than its
// DSN. The settings, such as "--fsync=on", are added to its command line.
func NewPostgres(settings ...string) (p *PostgresServer, err error) {
	p = &PostgresServer{port: strconv.Itoa(FreePort()), password: rand.Text(), settings: settings}
	p.bin, err = postgresBin()
	if err != nil {
		return nil, err
	}
	p.dir, err = os.MkdirTemp("", "jetbind-postgres-")
	if err != nil {
		return nil, err
	}
	err = p.initialize()
	if err == nil {
		err = p.start()
	}
	if err != nil {
		p.Stop()
		return nil, fmt.Errorf("start PostgreSQL: %w", err)
	}
	return p, nil
}

func postgresBin() (string, error) {
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if len(found) > 0 {
		return filepath.Dir(found[len(found)-1]), nil
	}
	initdb, err := exec.LookPath("initdb")
	if err != nil {
		return "", errNoPostgres
	}
	initdb, err = filepath.EvalSymlinks(initdb)
	return filepath.Dir(initdb), err
}

// PostgresServer is a server that keeps its port and its files until it is stopped.
type PostgresServer struct {
	settings       []string
	bin, dir       string
	port, password string
	owner          *syscall.SysProcAttr
	server         *os.Process
	exited         chan struct{}
}

// DSN is the address of its database "postgres", with a superuser's login.
func (p *PostgresServer) DSN() string { return p.dsnAt(p.port) }

func (p *PostgresServer) dsnAt(port string) string {
	return fmt.Sprintf("postgres://jetbind:%s@127.0.0.1:%s/postgres?sslmode=disable", p.password, port)
}

// Program returns the path of a program that came with the server, such as pg_dump.
func (p *PostgresServer) Program(name string) string { return filepath.Join(p.bin, name) }

// Crash ends the server without a checkpoint, and returns once it has recovered.
func (p *PostgresServer) Crash() error {
	p.quit()
	return p.start()
}

func (p *PostgresServer) command(name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(context.Background(), p.Program(name), args...)
	cmd.Dir, cmd.SysProcAttr = p.dir, p.owner
	return cmd
}

func (p *PostgresServer) initialize() (err error) {
	password := filepath.Join(p.dir, "password")
	err = os.WriteFile(password, []byte(p.password), 0o600)
	if err != nil {
		return err
	}
	p.owner, err = unprivileged(p.dir, password)
	if err != nil {
		return err
	}
	output, err := p.command("initdb", "--pgdata=data", "--username=jetbind", "--pwfile=password",
		"--auth=scram-sha-256", "--encoding=UTF8", "--no-locale", "--no-sync").CombinedOutput()
	if err != nil {
		return fmt.Errorf("initdb in %s: %w\n%s", p.dir, err, output)
	}
	return nil
}

func (p *PostgresServer) start() error {
	log, err := os.Create(filepath.Join(p.dir, "log"))
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	cmd := p.command("postgres", "-D", "data", "-p", p.port, "--listen_addresses=127.0.0.1",
		"--unix_socket_directories=", "--fsync=off", "--max_connections=200")
	cmd.Args = append(cmd.Args, p.settings...)
	cmd.Stdout, cmd.Stderr = log, log
	err = cmd.Start()
	if err != nil {
		return err
	}
	ctx, giveUp := context.WithTimeout(context.Background(), 2*time.Minute)
	defer giveUp()
	p.server, p.exited = cmd.Process, make(chan struct{})
	go func() {
		defer close(p.exited)
		defer giveUp()
		_ = cmd.Wait()
	}()
	for backoff.Sleep(ctx, 50*time.Millisecond) {
		if p.command("pg_isready", "--host=127.0.0.1", "--port="+p.port, "--username=jetbind", "--dbname=postgres").Run() == nil {
			return nil
		}
	}
	output, _ := os.ReadFile(log.Name())
	return fmt.Errorf("the server did not become ready:\n%s", output)
}

// Stop ends the server and removes its files.
func (p *PostgresServer) Stop() {
	p.quit()
	_ = os.RemoveAll(p.dir)
}

func (p *PostgresServer) quit() {
	if p.server != nil {
		// Unlike a kill, this takes the server's children and shared memory with it.
		if p.server.Signal(syscall.SIGQUIT) != nil {
			_ = p.server.Kill()
		}
		<-p.exited
	}
}
