// Documents keeps typed posts with an index by author, and reads that in pages. Run it with
// a folder or mem://.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/tuple"
)

// A Post is a document.
type Post struct {
	ID      int
	Author  string
	Written time.Time
}

func (p Post) key() []byte      { return tuple.Key("post", p.ID) }
func (p Post) indexKey() []byte { return tuple.Key("by author", p.Author, tuple.Desc(p.Written), p.ID) }

// Save stores a post and moves its index entry, in one transaction.
func Save(ctx context.Context, d *db.DB, p Post) error {
	return d.Update(ctx, func(tx *db.Txn) error {
		old, err := load(ctx, tx, p.key())
		if err == nil {
			err = tx.Delete(old.indexKey())
		}
		if err != nil && !errors.Is(err, db.ErrNotFound) {
			return err
		}
		data, err := json.Marshal(p)
		return errors.Join(err, tx.Put(p.key(), data), tx.Put(p.indexKey(), p.key()))
	})
}

func load(ctx context.Context, r db.Readable, key []byte) (p Post, err error) {
	data, err := r.Get(ctx, key)
	if err == nil {
		err = json.Unmarshal(data, &p)
	}
	return p, err
}

// ByAuthor returns a page of posts, newest first, and what to pass as after for the next page.
func ByAuthor(ctx context.Context, d *db.DB, author, after string, size int) (page []Post, next string, err error) {
	snap, err := d.Snapshot(nil) // so that the index and the posts agree
	if err != nil {
		return nil, "", err
	}
	defer snap.Close()
	for row, err := range snap.Scan(ctx, db.Prefix(tuple.Key("by author", author)), &db.ScanOptions{After: after, Limit: size}) {
		if err != nil {
			return nil, "", err
		}
		p, err := load(ctx, snap, row.Value)
		if err != nil {
			return nil, "", err
		}
		page, next = append(page, p), string(row.Key)
	}
	return page, next, nil
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: documents URL")
	}
	ctx := context.Background()
	d, err := db.Open(ctx, os.Args[1], nil)
	check(err)
	for id, author := range []string{"ann", "bob", "ann", "ann"} {
		check(Save(ctx, d, Post{id, author, time.Date(2030, 1, 1+id, 0, 0, 0, 0, time.UTC)}))
	}
	page, next, err := ByAuthor(ctx, d, "ann", "", 2)
	for ; len(page) > 0; page, next, err = ByAuthor(ctx, d, "ann", next, 2) {
		fmt.Println(page)
	}
	check(errors.Join(err, d.Close(ctx)))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
