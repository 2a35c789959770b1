package main

import (
	"cmp"

	"github.com/jetbind/jetbind/provisioning/nack"
	"github.com/jetbind/jetbind/provisioning/plan"
	"github.com/jetbind/jetbind/provisioning/terraform"
)

// codeFlags name infrastructure code to read in place of a server.
type codeFlags struct {
	Terraform string `xor:"code" placeholder:"FILE" help:"The output of \"terraform show -json\" for a plan or a state, or - for standard input."`
	Nack      string `xor:"code" placeholder:"PATH" help:"A file or folder of NACK manifests, or - for standard input."`
}

func (f codeFlags) given() bool { return f.Terraform != "" || f.Nack != "" }

func (f codeFlags) name() string { return fileName(cmp.Or(f.Terraform, f.Nack)) }

func (f codeFlags) read(t *terminal) (plan.Snapshot, error) {
	switch {
	case f.Terraform != "":
		return readFile(t, f.Terraform, terraform.Read)
	case f.Nack == "-":
		stdin, err := t.takeStdin()
		if err != nil {
			return plan.Snapshot{}, err
		}
		return nack.Read("stdin", stdin)
	}
	defer t.progress("reading " + f.Nack)()
	return nack.ReadPath(f.Nack)
}
