//go:build !linux

package dbserver

import "syscall"

// dieWithParent is Linux's alone. Elsewhere a test that crashes leaves its server running.
func dieWithParent(*syscall.SysProcAttr, syscall.Signal) {}
