//go:build !linux

package executor

// Only Linux lets a process adopt its orphaned descendants. Elsewhere a kill
// reaches the application and the shutdown command alone.

func adoptOrphans() {}

func children() []int { return nil }
