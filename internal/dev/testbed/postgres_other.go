//go:build !linux

package testbed

import "syscall"

// unprivileged leaves PostgreSQL to run as the present user.
func unprivileged(...string) (*syscall.SysProcAttr, error) { return nil, nil }
