//go:build !linux

package main

import (
	"errors"
	"os"
)

const canPageOut = false

func pageOut(*os.File) error { return errors.ErrUnsupported }
