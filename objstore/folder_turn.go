package objstore

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
)

// turnLimit is how long a turn may last before a waiter ends it.
const turnLimit = 500 * time.Millisecond

// A turn is the right to replace and delete the files of one folder. It is a lock
// that can safely be taken from a frozen process, which a lock of the operating
// system cannot.
//
// A turn is a sub-folder of turnsName. Its maker holds it on seeing no other
// there: of any two makers, the later sees the earlier. The holder changes
// objects only by renaming them into or out of that sub-folder. So once anybody
// has removed it, whatever the holder goes on to try fails, and the clock decides
// only when that happens.
type turn string

func (f *folder) takeTurn(ctx context.Context, dir string) (turn, error) {
	turns := filepath.Join(dir, turnsName)
	firstSeen := map[string]time.Time{}
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, 10*time.Millisecond) {
		if err := f.mkdir(turns); err != nil && !errors.Is(err, fs.ErrExist) {
			return "", err
		}
		id := rand.Text()
		t := turn(filepath.Join(turns, id))
		err := f.mkdir(string(t))
		if errors.Is(err, fs.ErrNotExist) {
			continue // the last holder tidied up
		} else if err != nil {
			os.Remove(turns)
			return "", err
		}
		makers, err := readNames(turns)
		if err == nil && slices.Equal(makers, []string{id}) {
			return t, nil
		}
		t.end()
		if err != nil {
			return "", err
		}
		for _, maker := range makers {
			if since, ok := firstSeen[maker]; !ok {
				firstSeen[maker] = time.Now()
			} else if time.Since(since) > turnLimit {
				if err := os.RemoveAll(filepath.Join(turns, maker)); errors.Is(err, fs.ErrPermission) {
					return "", err
				}
			}
		}
		if err := kv.Sleep(ctx, jitter(pause), nil); err != nil {
			return "", err
		}
	}
}

// endTurns ends the turn of whoever holds it in dir.
func endTurns(dir string) error {
	turns := filepath.Join(dir, turnsName)
	makers, err := readNames(turns)
	for _, maker := range makers {
		// A folder that fills again meanwhile is that of a swap which has yet to check.
		if failure := os.RemoveAll(filepath.Join(turns, maker)); !errors.Is(failure, fs.ErrExist) {
			err = cmp.Or(err, failure)
		}
	}
	os.Remove(turns)
	return err
}

func (t turn) path(base string) string { return filepath.Join(string(t), base) }

func (t turn) end() {
	os.RemoveAll(string(t))
	os.Remove(filepath.Dir(string(t)))
}
