//go:build !linux

package objstore

import "os"

func fdatasync(file *os.File) error { return file.Sync() }
