//go:build unix

package owner

import (
	"fmt"
	"io/fs"
	"os"
	"syscall"
)

// The rights to read and write of a file's group, and of all others.
const groupAccess, otherAccess fs.FileMode = 0o060, 0o006

// Of returns the owner of the first of paths that exists.
func Of(paths ...string) Owner {
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil {
			continue
		}
		stat, ok := info.Sys().(*syscall.Stat_t)
		if !ok || stat.Uid == 0 { // nothing locks root out
			break
		}
		o := Owner{foreign: int(stat.Uid) != os.Geteuid(), uid: int(stat.Uid), gid: int(stat.Gid)}
		if !info.IsDir() {
			o.file = path
			for _, class := range []fs.FileMode{groupAccess, otherAccess} {
				if info.Mode()&class == class {
					o.shared |= class
				}
			}
		}
		return o
	}
	return Owner{}
}

// Give hands a new file or folder over to o, and shares it as o's file is shared.
// It fails if it can do neither, and o is known to keep files here.
func (o Owner) Give(file *os.File) error {
	if !o.foreign && o.shared == 0 {
		return nil
	}
	mode := o.shared
	if file.Chown(o.uid, o.gid) != nil && file.Chown(-1, o.gid) != nil {
		mode &^= groupAccess
	}
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if info.IsDir() {
		mode |= mode >> 2 & 0o011
	}
	if mode != 0 {
		err = file.Chmod(info.Mode() | mode)
	}
	stat, ok := info.Sys().(*syscall.Stat_t)
	if ok && int(stat.Uid) == o.uid || o.file == "" || mode != 0 && err == nil {
		return nil
	}
	return fmt.Errorf("%s belongs to user %d, who could not read what this process writes; run it as that user: %w", o.file, o.uid, syscall.EPERM)
}

func (o Owner) giveDir(path string) error {
	dir, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	return o.Give(dir)
}
