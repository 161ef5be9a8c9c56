package main

import (
	"context"
	"fmt"
	"time"

	"github.com/slatekv/slatekv/objstore"
)

// claim returns the URL of a prefix of the store that holds nothing, and a function
// that empties it again, even after ctx has ended.
func claim(ctx context.Context, storeURL, name string) (url string, erase func() error, err error) {
	if url, err = objstore.Join(storeURL, name); err != nil {
		return "", nil, err
	}
	store, err := objstore.Open(ctx, url)
	if err != nil {
		return "", nil, err
	}
	c := objstore.NewClient(store, objstore.ClientOptions{})
	names, err := list(ctx, c)
	if err == nil && len(names) > 0 {
		err = fmt.Errorf("%s is in use; run again for another name", c.Traits().URL)
	}
	if err != nil {
		c.Close()
		return "", nil, err
	}
	return url, func() error {
		defer c.Close()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Minute)
		defer cancel()
		names, err := list(ctx, c)
		if err == nil {
			err = c.Delete(ctx, names)
		}
		if err != nil {
			return fmt.Errorf("clean up: %w; delete %s yourself", err, c.Traits().URL)
		}
		return nil
	}, nil
}

func list(ctx context.Context, c *objstore.Client) (names []string, _ error) {
	for object, err := range c.ListAll(ctx, "") {
		if err != nil {
			return nil, err
		}
		names = append(names, object.Name)
	}
	return names, nil
}
