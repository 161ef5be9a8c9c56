package main

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/slatekv/slatekv/cluster"
	"github.com/slatekv/slatekv/db"
)

func TestEveryCopyServesAndOneGoesOnAlone(t *testing.T) {
	dir := t.TempDir()
	open := func() *db.DB {
		d, err := cluster.Open(t.Context(), dir, "127.0.0.1:0", nil)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = d.Close(context.Background()) })
		return d
	}
	ask := func(d *db.DB, method, key, body string, status int, want string) {
		t.Helper()
		got := httptest.NewRecorder()
		handler(d).ServeHTTP(got, httptest.NewRequest(method, "/kv/"+key, strings.NewReader(body)))
		if got.Code != status || !strings.Contains(got.Body.String(), want) {
			t.Fatalf("%s %s: got %d %q, want %d %q", method, key, got.Code, got.Body, status, want)
		}
	}
	first, second := open(), open()
	ask(second, "PUT", "a/b", "hello", http.StatusOK, "")
	ask(first, "PUT", "a/b", strings.Repeat("x", 1<<20+1), http.StatusBadRequest, "too large")
	ask(first, "PUT", "", "hello", http.StatusBadRequest, "key")
	ask(first, "GET", "a/b", "", http.StatusOK, "hello")
	if err := first.Close(t.Context()); err != nil {
		t.Fatal(err)
	}
	ask(second, "DELETE", "a/b", "", http.StatusOK, "")
	ask(second, "GET", "a/b", "", http.StatusNotFound, "")
}
