package objstore_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/slatekv/slatekv/objstore"
)

var (
	always = objstore.Condition{}
	absent = objstore.Condition{Absent: true}
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func wantError(t *testing.T, err, kind error, text string) {
	t.Helper()
	if !errors.Is(err, kind) || err != nil && !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %v with %q", err, kind, text)
	}
}

// content returns an object's bytes, or else the error.
func content(s objstore.Store, name string) string {
	o, err := s.Get(context.Background(), name, "")
	if err != nil {
		return err.Error()
	}
	return string(o.Data)
}

func Example() {
	ctx := context.Background()
	store, _ := objstore.Open(ctx, "mem://")
	client := objstore.NewClient(store, objstore.ClientOptions{})
	defer client.Close()

	first, _ := client.Put(ctx, "leader", []byte("a"), objstore.Condition{Absent: true})
	_, err := client.Put(ctx, "leader", []byte("b"), objstore.Condition{Match: first})
	fmt.Println(err)
	_, err = client.Put(ctx, "leader", []byte("c"), objstore.Condition{Match: first})
	fmt.Println(errors.Is(err, objstore.ErrCondition))
	// Output:
	// <nil>
	// true
}

func TestEverySpellingOfAFolderIsOneStore(t *testing.T) {
	t.Chdir(t.TempDir())
	const name = "my #1 100% db"
	s := open(t, name)
	must(s.Put(t.Context(), "a", []byte("x"), absent))
	for _, url := range []string{"./" + name + "/", must(filepath.Abs(name)), s.Traits().URL, must(objstore.Join(".", name))} {
		if other := open(t, url); content(other, "a") != "x" || other.Traits() != s.Traits() {
			t.Errorf("%s opens %v, want %v", url, other.Traits(), s.Traits())
		}
	}
}

func TestBadURLsAreNotFolders(t *testing.T) {
	t.Chdir(t.TempDir())
	wantError(t, os.WriteFile("plain", nil, 0o600), nil, "")
	for url, text := range map[string]string{
		"":                "empty",
		"s3:/bucket":      "mistyped",
		"s3:bucket":       "mistyped",
		"s3//bucket":      "mistyped",
		"://bucket":       "mistyped",
		" s3://bucket":    "mistyped",
		"~/data":          "mistyped",
		"s3://bucket":     `import _ "github.com/slatekv/slatekv/objstore/s3"`,
		"gs://bucket":     "objstore/gcs",
		"azblob://bucket": "objstore/azure",
		"ftp://host":      `unknown scheme "ftp"`,
		"file://data":     "three slashes",
		"file://":         "three slashes",
		"mem://a?b=c":     "unknown parameter",
		"mem://a/../b":    `".."`,
		"mem://a/b#c":     "percent-encoded",
		"plain":           "a file is in its place",
	} {
		_, err := objstore.Open(t.Context(), url)
		wantError(t, err, objstore.ErrInvalid, text)
	}
}

func TestCredentialsInAURLAreRefusedAndNotRepeated(t *testing.T) {
	for _, url := range []string{
		"s3://key:hunter2@bucket", "s3://hunter2@bucket", "s3://key:hunter2/x@bucket", "s3://key:12/hunter2@bucket", "s3:/key:hunter2@bucket",
		"mem://a?secret_key=hunter2", "mem://a?sig=hunter2", "mem://a?endpoint=http://key:hunter2@host", "mem://a?x=hunter2%",
	} {
		_, opened := objstore.Open(t.Context(), url)
		_, joined := objstore.Join(url, "a")
		for _, err := range []error{opened, joined} {
			if !errors.Is(err, objstore.ErrInvalid) || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("%s: got %v", url, err)
			}
		}
	}
}

func TestPrivateMemoryLastsUntilCloseAndNamedMemoryLonger(t *testing.T) {
	private, named := open(t, "mem://"), open(t, "mem://lasting/app")
	must(private.Put(t.Context(), "a", []byte("private"), absent))
	must(named.Put(t.Context(), "a", []byte("named"), always))
	open(t, private.Traits().URL).Close()
	if content(open(t, private.Traits().URL), "a") != "private" || content(open(t, "mem://"), "a") == "private" {
		t.Error("a private store is not found by its URL alone")
	}
	private.Close()
	named.Close()
	_, err := objstore.Open(t.Context(), private.Traits().URL)
	wantError(t, err, objstore.ErrInvalid, "closed")
	if got := content(open(t, "mem://lasting"), "app/a"); got != "named" {
		t.Error(got)
	}
}

func TestJoinKeepsParameters(t *testing.T) {
	for url, want := range map[string]string{
		"s3://b?endpoint=http://h:1": "s3://b/x%20y?endpoint=http://h:1",
		"s3://b/p/?region=r":         "s3://b/p/x%20y?region=r",
		"file:///":                   "file:///x%20y",
		"./data/":                    "./data/x y",
	} {
		if got := must(objstore.Join(url, "x y")); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	for url, name := range map[string]string{"mem://": "a", "./data": "../a"} {
		_, err := objstore.Join(url, name)
		wantError(t, err, objstore.ErrInvalid, "")
	}
}

// renamed is a store that Open cannot reach.
type renamed struct {
	objstore.Store
	closed bool
}

func (*renamed) Traits() objstore.Traits { return objstore.Traits{URL: "own://bucket/app?x=1"} }
func (r *renamed) Close() error          { r.closed = true; return nil }

func TestUseServesAStoreAndWhatLiesBelowIt(t *testing.T) {
	s := &renamed{Store: objstore.NewMemory()}
	use := objstore.Use(s)
	below := must(use(t.Context(), must(objstore.Join(s.Traits().URL, "wal"))))
	must(below.Put(t.Context(), "a", []byte("x"), absent))
	whole := must(use(t.Context(), s.Traits().URL))
	whole.Close()
	if s.closed || content(whole, "wal/a") != "x" || below.Traits().URL != "own://bucket/app/wal?x=1" {
		t.Errorf("closed: %v, content: %s, URL: %s", s.closed, content(whole, "wal/a"), below.Traits().URL)
	}
	for _, url := range []string{"own://bucket/apple?x=1", "own://bucket/app?x=2", "own://bucket?x=1"} {
		_, err := use(t.Context(), url)
		wantError(t, err, objstore.ErrInvalid, "unknown scheme")
	}
	must(use(t.Context(), "mem://")).Close()
}

func FuzzJoinStaysBelowItsURL(f *testing.F) {
	f.Add("mem://fuzz/a", "b/c")
	f.Add("mem://fuzz/a%2Fb/", "%2e%2e ?#")
	f.Fuzz(func(t *testing.T, url, name string) {
		joined, err := objstore.Join(url, name)
		if err != nil || !strings.HasPrefix(url, "mem://") {
			return
		}
		outer, err1 := objstore.Open(t.Context(), url)
		inner, err2 := objstore.Open(t.Context(), joined)
		if err1 == nil && err2 == nil && !strings.HasPrefix(inner.Traits().URL, outer.Traits().URL+"/") {
			t.Errorf("%s is not below %s", inner.Traits().URL, outer.Traits().URL)
		}
	})
}
