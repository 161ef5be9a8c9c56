//go:build !unix

package owner

import "os"

// Of returns the zero Owner: here new files inherit the rights of their folder.
func Of(...string) Owner { return Owner{} }

// Give does nothing.
func (Owner) Give(*os.File) error { return nil }

func (Owner) giveDir(string) error { return nil }
