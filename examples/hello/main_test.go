package main

import (
	"testing"

	"github.com/slatekv/slatekv/db"
)

func TestTheGreetingOutlivesTheProgram(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := run(t.Context()); err != nil {
		t.Fatal(err)
	}
	r, err := db.OpenReader(t.Context(), "data", nil)
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close(t.Context())
	if value, err := r.Get(t.Context(), []byte("greeting/en")); string(value) != "hello" {
		t.Errorf("got %q, %v", value, err)
	}
}
