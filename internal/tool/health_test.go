package tool

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/slatekv/slatekv/compactor"
)

func TestOnlyANamedHostLeavesLoopback(t *testing.T) {
	for given, want := range map[string]string{
		"9090": "127.0.0.1:9090", ":9090": "127.0.0.1:9090", "0.0.0.0:9090": "0.0.0.0:9090", "[::1]:9090": "[::1]:9090",
	} {
		if got := listenAddress(given); got != want {
			t.Errorf("--listen %s means %s, want %s", given, got, want)
		}
	}
}

func TestHealthFollowsTheLastContactWithTheStore(t *testing.T) {
	f, err := newFleet([]string{"s3://user:hunter2@bucket/app?token=hunter2"}, &compactor.Options{})
	if err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct {
		contact time.Time
		status  int
		says    string
	}{
		{time.Time{}, http.StatusServiceUnavailable, "starting"},
		{time.Now().Add(-time.Second), http.StatusOK, "ok"},
		{time.Now().Add(-time.Minute), http.StatusServiceUnavailable, "no contact"},
	} {
		f.members[0].set(compactor.Stats{LastContact: step.contact}, nil)
		reply := httptest.NewRecorder()
		f.health(reply, nil)
		if reply.Code != step.status || !strings.HasPrefix(reply.Body.String(), "s3://bucket/app: "+step.says) {
			t.Errorf("got %d %q, want %d %s", reply.Code, reply.Body, step.status, step.says)
		}
	}
}
