package objstore

import (
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxOpenFiles bounds the files that all folder stores keep open, give or
	// take one for each store.
	maxOpenFiles = 1024
	// keepOpen bounds how long a file that another process deleted holds its space.
	keepOpen = 30 * time.Second
)

var filesOpen atomic.Int64

// openFiles saves a read the cost of opening its file. A file may be closed at
// any moment: a read that is under way finishes, and a later one gets fs.ErrClosed.
type openFiles struct {
	mu     sync.RWMutex
	byName map[string]*os.File
	drops  uint64      // counts calls of drop, any of which may outdate a file being opened
	expiry *time.Timer // runs while byName is not nil
}

func (o *openFiles) find(name string) *os.File {
	o.mu.RLock()
	defer o.mu.RUnlock()
	return o.byName[name]
}

func (o *openFiles) open(name, path string) (*os.File, error) {
	o.mu.RLock()
	drops := o.drops
	o.mu.RUnlock()
	file, err := openFile(path)
	if err != nil {
		return nil, err
	}
	if spare := o.keep(name, file, drops); spare != nil {
		spare.Close()
	}
	return file, nil
}

// keep returns the file for which there is no place, if any.
func (o *openFiles) keep(name string, file *os.File, drops uint64) (spare *os.File) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.drops != drops || o.byName[name] != nil {
		return file
	}
	if o.byName == nil {
		o.byName = map[string]*os.File{}
		o.expiry = time.AfterFunc(keepOpen, o.closeAll)
	}
	if filesOpen.Add(1) > maxOpenFiles {
		for victim := range o.byName {
			spare = o.remove(victim)
			break
		}
	}
	o.byName[name] = file
	return spare
}

func (o *openFiles) remove(name string) *os.File {
	file := o.byName[name]
	if file != nil {
		delete(o.byName, name)
		filesOpen.Add(-1)
	}
	return file
}

// drop forgets an object that was just replaced or deleted.
func (o *openFiles) drop(name string) {
	o.mu.Lock()
	o.drops++
	file := o.remove(name)
	o.mu.Unlock()
	if file != nil {
		file.Close()
	}
}

func (o *openFiles) closeAll() {
	o.mu.Lock()
	files := o.byName
	if files != nil {
		o.byName = nil
		o.expiry.Stop()
	}
	o.mu.Unlock()
	filesOpen.Add(-int64(len(files)))
	for _, file := range files {
		file.Close()
	}
}
