// Command jetbind proves that JetStream infrastructure fits a service before it
// is deployed, writes that infrastructure, shows how it fares, and works its
// dead letters.
//
// Run "jetbind --help" for its commands.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/alecthomas/kong"
)

// The exit statuses.
const (
	exitSound    = 0
	exitFindings = 1
	exitFailed   = 2
)

// errFindings ends a command that ran, and has printed what it found wrong.
var errFindings = errors.New("there are findings")

// commands is the command line. Each command's Run method may take a
// [context.Context] and a [*terminal].
type commands struct {
	Version kong.VersionFlag `help:"Show the version."`

	Check     checkCommand     `cmd:"" help:"Prove that a server, Terraform or NACK fits a service."`
	Contracts contractsCommand `cmd:"" help:"Prove that services can read each other's messages, and that a change keeps it so."`
	Export    exportCommand    `cmd:"" help:"Write a service's infrastructure or permissions."`
	Lint      lintCommand      `cmd:"" help:"Give design advice on streams and consumers."`
	Status    statusCommand    `cmd:"" help:"Show how full the streams are and whether consumers keep up."`
	Dev       devCommand       `cmd:"" help:"Run a local JetStream server, with a service's infrastructure."`

	DLQ     dlqCommand     `cmd:"" name:"dlq" help:"Find, retry and close dead letters."`
	Replay  replayCommand  `cmd:"" help:"Give a subscription stored messages again."`
	Console consoleCommand `cmd:"" help:"Serve the web console for dead letters."`
}

const description = `Prove, write and watch the JetStream infrastructure of a service, and work its dead letters.

Examples:

  jetbind export terraform --plan orders.plan.json > orders.tf
  jetbind check --plan orders.plan.json --terraform tfplan.json
  jetbind contracts --plan orders.plan.json --plan payments.plan.json
  jetbind dev --plan orders.plan.json
  jetbind status --watch
  jetbind dlq list --status open

The exit status is 0 if all is sound, 1 for findings that are errors (or warnings, under --strict), and 2 if the command could not run.`

func main() {
	os.Exit(run(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	t := newTerminal(stdin, stdout, stderr)
	err := execute(ctx, args, t)
	switch {
	case err == nil:
		return exitSound
	case errors.Is(err, errFindings):
		return exitFindings
	default:
		t.complain(err)
		return exitFailed
	}
}

func execute(ctx context.Context, args []string, t *terminal) error {
	answered := false // It is set by --help and --version.
	parser, err := kong.New(&commands{},
		kong.Name("jetbind"), kong.Description(description), kong.Vars{"version": "jetbind " + version()},
		kong.Writers(t.stdout, t.stderr), kong.Exit(func(int) { answered = true }),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, WrapUpperBound: 100}),
		kong.BindTo(ctx, (*context.Context)(nil)), kong.Bind(t),
	)
	if err != nil {
		return err
	}
	if len(args) == 0 {
		args = []string{"--help"}
	}
	command, err := parser.Parse(args)
	switch {
	case answered:
		return nil
	case err != nil:
		return fmt.Errorf("%w\nrun \"%s --help\" for usage", err, commandAt(err))
	}
	return command.Run()
}

// commandAt names the command in whose arguments a parse error lies.
func commandAt(err error) string {
	parse, ok := errors.AsType[*kong.ParseError](err)
	if ok && parse.Context != nil && parse.Context.Selected() != nil {
		return parse.Context.Selected().FullPath()
	}
	return "jetbind"
}

func version() string {
	info, ok := debug.ReadBuildInfo()
	if ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

// untilInterrupted is for commands that run until they are told to stop. The
// others leave signals alone, so that one ends them wherever they wait.
func untilInterrupted(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal then ends the process.
	return ctx, stop
}
