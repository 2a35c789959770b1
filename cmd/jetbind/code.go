package main

import (
	"errors"
	"io"
	"strings"

	"github.com/jetbind/jetbind/provisioning/nack"
	"github.com/jetbind/jetbind/provisioning/plan"
	"github.com/jetbind/jetbind/provisioning/terraform"
)

// codeFlags name infrastructure code to read in place of a server.
type codeFlags struct {
	Terraform []string  `xor:"code" placeholder:"FILE" sep:"none" help:"The output of \"terraform show -json\" for a plan or a state, or - for standard input. Repeat it for several root modules."`
	Nack      term      `xor:"code" placeholder:"PATH" help:"A file or folder of NACK manifests, or - for standard input."`
	NackMode  nack.Mode `placeholder:"MODE" help:"How NACK runs: legacy or control-loop. Without it, a manifest must work in both."`
	Namespace term      `placeholder:"NAME" help:"With --nack: read only this Kubernetes namespace, and the manifests that name none."`
}

func (f codeFlags) given() bool { return len(f.Terraform) > 0 || f.Nack != "" }

func (f codeFlags) check() error {
	if f.Nack == "" && (f.NackMode != "" || f.Namespace != "") {
		return errors.New("--nack-mode and --namespace go with --nack")
	}
	return nil
}

func (f codeFlags) name() string {
	if f.Nack != "" {
		return fileName(string(f.Nack))
	}
	var names []string
	for _, path := range f.Terraform {
		names = append(names, fileName(path))
	}
	return strings.Join(names, ", ")
}

func (f codeFlags) read(t *terminal, opts ...nack.Option) (plan.Snapshot, error) {
	defer t.progress("reading " + f.name())()
	opts = append(opts, nack.InMode(f.NackMode), nack.InNamespace(string(f.Namespace)))
	switch f.Nack {
	case "":
		return f.readTerraform(t)
	case "-":
		stdin, err := t.open(string(f.Nack))
		if err != nil {
			return plan.Snapshot{}, err
		}
		return nack.Read("stdin", stdin, opts...)
	}
	return nack.ReadPath(string(f.Nack), opts...)
}

func (f codeFlags) readTerraform(t *terminal) (plan.Snapshot, error) {
	var inputs []terraform.Input
	for _, path := range f.Terraform {
		file, err := t.open(path)
		if err != nil {
			return plan.Snapshot{}, err
		}
		defer closeInput(file)
		inputs = append(inputs, terraform.Input{Name: fileName(path), Reader: file})
	}
	return terraform.ReadAll(inputs...)
}

// closeInput ignores the error, which says nothing about what was read.
func closeInput(file io.Closer) { _ = file.Close() }
