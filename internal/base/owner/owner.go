// Package owner keeps a process from locking another user out of that user's own
// folder, as root would by leaving private files in it.
package owner

import (
	"io/fs"
	"os"
	"path/filepath"
)

// An Owner is the user that new files must be left to. The zero Owner is this
// process's own user, and changes nothing.
type Owner struct {
	foreign  bool
	uid, gid int
	file     string      // one that the user has written, unless only a folder is known
	shared   fs.FileMode // who else may read and write that file
}

// Foreign reports whether o is another user than this process's.
func (o Owner) Foreign() bool { return o.foreign }

// Mkdir makes a folder for o. Unless that is private to this process's user, it is
// made under the name temp, so that not even a kill leaves path in the wrong hands.
func (o Owner) Mkdir(path, temp string) error {
	if !o.foreign && o.shared == 0 {
		return os.Mkdir(path, 0o700)
	}
	temp = filepath.Join(filepath.Dir(path), temp)
	if err := os.Mkdir(temp, 0o700); err != nil {
		return err
	}
	err := o.giveDir(temp)
	if err == nil {
		err = os.Rename(temp, path)
	}
	if err != nil {
		os.Remove(temp)
	}
	return err
}
