package service

import (
	"context"
	"database/sql"
	"encoding/json"
	"io"
	"log"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver

	"github.com/jetbind/jetbind/internal/dev/campaign/ledger"
)

const (
	// Role is the first argument of a service's process. The second is its [Config], as JSON.
	Role = "replica"
	// DSNVariable keeps the database's password off the command line.
	DSNVariable = "JETBIND_CAMPAIGN_DSN"
)

// RunIfChild turns the process into a service if it was started as one.
func RunIfChild() {
	if len(os.Args) != 3 || os.Args[1] != Role {
		return
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // ends with the campaign, however that ends
		os.Exit(1)
	}()
	log.SetFlags(log.Ltime | log.Lmicroseconds)
	err := run(os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}

func run(config string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	var c Config
	err := json.Unmarshal([]byte(config), &c)
	if err != nil {
		return err
	}
	slog.Info("the process starts", "process", c.Process)
	journal, err := ledger.OpenJournal(c.Journal)
	if err != nil {
		return err
	}
	db, err := openDatabase()
	if err != nil {
		return err
	}
	m, err := New(ctx, c, journal, db)
	if err != nil {
		return err
	}
	probes := &http.Server{Addr: c.Probes, Handler: m.Readiness(), ReadHeaderTimeout: time.Minute}
	go func() { log.Fatal("serve the probes: ", probes.ListenAndServe()) }()
	for ctx.Err() == nil { // as an orchestrator restarts a service whose boot fails
		err := m.Run(ctx)
		if err != nil {
			slog.Error("the service ended", "error", err)
			time.Sleep(250 * time.Millisecond)
		}
	}
	return nil
}

// openDatabase returns nil if the campaign has none.
func openDatabase() (*sql.DB, error) {
	dsn := os.Getenv(DSNVariable)
	if dsn == "" {
		return nil, nil
	}
	db, err := sql.Open("pgx", dsn)
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(4)
	db.SetMaxIdleConns(4)
	return db, nil
}
