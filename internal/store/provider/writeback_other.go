//go:build !linux

package provider

import "os"

func startWriteback(*os.File, int64, int64) {}
