package objstore

import (
	"context"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"sync"

	"github.com/slatekv/slatekv/objstore/internal/address"
)

var (
	openersMu sync.RWMutex
	openers   = map[string]Opener{"file": openFileURL, "mem": openMemory}

	// providers names the sub-package that registers each cloud scheme.
	providers = map[string]string{"s3": "s3", "gs": "gcs", "azblob": "azure"}

	hasScheme = regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9+.-]*://`)
	// mistyped matches what is more likely a slip than a folder's name. One letter
	// and a colon is a Windows drive.
	mistyped = regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9+.-]+:|://|^(s3|gs|azblob|file|mem);?//|^~(/|$)|^\s`)
)

// Register makes [Open] hand the URLs of a scheme to open, in place of any
// earlier opener.
func Register(scheme string, open Opener) {
	openersMu.Lock()
	defer openersMu.Unlock()
	openers[strings.ToLower(scheme)] = open
}

// Open returns the store at a URL. It creates nothing there.
//
//	./folder, /folder, file:///folder   a folder
//	mem://                              a new, private store in memory
//	mem://name/prefix                   a store in memory that lasts as long as the process
//	s3://, gs://, azblob://             a bucket, once its sub-package is imported
func Open(ctx context.Context, url string) (Store, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	u, err := parse(url)
	if err != nil {
		return nil, err
	}
	if u == nil {
		return openFolder(url)
	}
	openersMu.RLock()
	open := openers[u.Scheme]
	openersMu.RUnlock()
	if open != nil {
		return open(ctx, url)
	}
	if pkg, ok := providers[u.Scheme]; ok {
		return nil, fmt.Errorf(`%w store URL: %s:// needs import _ "github.com/slatekv/slatekv/objstore/%s"`, ErrInvalid, u.Scheme, pkg)
	}
	return nil, fmt.Errorf("%w store URL: unknown scheme %q; use a folder, file://, mem://, s3://, gs:// or azblob://", ErrInvalid, u.Scheme)
}

// parse returns nil for the path of a folder.
func parse(raw string) (*url.URL, error) {
	switch {
	case raw == "":
		return nil, fmt.Errorf("%w store URL: it is empty; give a folder such as ./data, or a URL such as s3://bucket/prefix", ErrInvalid)
	case hasScheme.MatchString(raw):
		return address.URL(raw)
	case mistyped.MatchString(raw):
		return nil, fmt.Errorf("%w store URL: it looks mistyped; write scheme://bucket/prefix, or start a folder's path with ./ or /", ErrInvalid)
	}
	return nil, nil
}

// Join returns the URL of the prefix name below url, with the same parameters.
func Join(url, name string) (string, error) {
	name = strings.TrimSuffix(name, "/")
	if err := address.CheckName(name); err != nil {
		return "", err
	}
	u, err := parse(url)
	switch {
	case err != nil:
		return "", err
	case u == nil:
		return strings.TrimRight(url, "/") + "/" + name, nil
	case u.Host == "" && (u.Scheme != "file" || u.Path == ""):
		return "", fmt.Errorf("%w store URL: %s:// names no store, so nothing lies below it", ErrInvalid, u.Scheme)
	}
	u.Path = strings.TrimRight(u.Path, "/") + "/" + name
	return u.String(), nil
}

// Use returns an Opener that serves the URL of s, and those below it, from s
// itself, and all others through [Open]. Closing what it returns leaves s open.
func Use(s Store) Opener {
	return func(ctx context.Context, url string) (Store, error) {
		prefix, ok := below(s.Traits().URL, url)
		if !ok {
			return Open(ctx, url)
		}
		if err := address.CheckPrefix(prefix); err != nil {
			return nil, err
		}
		return withPrefix(s, prefix, url), nil
	}
}

// below returns the prefix that leads from base to raw.
func below(base, raw string) (prefix string, ok bool) {
	if base == raw {
		return "", true
	}
	b, berr := parse(base)
	u, uerr := parse(raw)
	if berr != nil || uerr != nil || (b == nil) != (u == nil) {
		return "", false
	}
	if b != nil {
		if b.Scheme != u.Scheme || b.Host != u.Host || b.Query().Encode() != u.Query().Encode() {
			return "", false
		}
		base, raw = b.Path, u.Path
	}
	return strings.CutPrefix(strings.TrimRight(raw, "/")+"/", strings.TrimRight(base, "/")+"/")
}
