package suite

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"github.com/slatekv/slatekv/objstore"
)

// cleanupTime bounds each step of cleaning up, which an interruption does not cancel.
const cleanupTime = 5 * time.Minute

// An area is a prefix of a store. One with a random name is this run's own: nothing
// else was ever written there, so it is safe to open databases in it and to erase it.
type area struct {
	store  *objstore.Client
	prefix string // ends in a slash
}

// openArea returns a new area of the store at url. The caller closes its store.
func openArea(ctx context.Context, url string) (area, error) {
	store, err := objstore.Open(ctx, url)
	if err != nil {
		return area{}, err
	}
	a := area{objstore.NewClient(store, objstore.ClientOptions{}), "slatebench-" + randomName() + "/"}
	// A listing reports a missing bucket or wrong credentials before any work is done.
	if _, err = a.store.List(ctx, a.prefix, ""); err == nil {
		_, err = a.url()
	}
	if err != nil {
		a.store.Close()
		return area{}, err
	}
	return a, nil
}

func randomName() string { return strings.ToLower(rand.Text()[:16]) }

func (a area) below(name string) area { return area{a.store, a.prefix + name + "/"} }

// url returns the area's URL, which holds no credentials.
func (a area) url() (string, error) { return objstore.Join(a.store.Traits().URL, a.prefix) }

// size returns the bytes of all objects in the area.
func (a area) size(ctx context.Context) (bytes int64, err error) {
	for object, err := range a.store.ListAll(ctx, a.prefix) {
		if err != nil {
			return 0, err
		}
		bytes += object.Size
	}
	return bytes, nil
}

// erase deletes every object in the area, even if ctx has ended.
func (a area) erase(ctx context.Context) error {
	if ctx.Err() != nil && !a.store.Traits().Local {
		time.Sleep(time.Second) // an upload that was cancelled may still land
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTime)
	defer cancel()
	var names []string
	for object, err := range a.store.ListAll(ctx, a.prefix) {
		if err != nil {
			return a.leftBehind(err)
		}
		names = append(names, object.Name)
	}
	if err := a.store.Delete(ctx, names); err != nil {
		return a.leftBehind(err)
	}
	return nil
}

func (a area) leftBehind(err error) error {
	return fmt.Errorf("clean up: %w; delete %s in %s yourself", err, a.prefix, a.store.Traits().URL)
}

// Erase deletes every object below url, even if ctx has ended. The caller must have
// made up the URL's last name at random.
func Erase(ctx context.Context, url string) error {
	store, err := objstore.Open(context.WithoutCancel(ctx), url)
	if err != nil {
		return err
	}
	defer store.Close()
	return area{store: objstore.NewClient(store, objstore.ClientOptions{})}.erase(ctx)
}
