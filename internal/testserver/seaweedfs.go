package testserver

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// SeaweedFS returns the s3:// URL of a bucket on a new weed process.
func SeaweedFS(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	users := filepath.Join(t.TempDir(), "users.json")
	must(t, os.WriteFile(users, []byte(`{"identities": [{"name": "test", "actions": ["Admin", "Read", "Write", "List"],
		"credentials": [{"accessKey": "`+s3User+`", "secretKey": "`+s3Secret+`"}]}]}`), 0o600))
	args := []string{
		"server", "-dir=" + dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.raftHashicorp",
		"-master.electionTimeout=1s", "-master.volumeSizeLimitMB=256", "-volume.max=64", "-volume.minFreeSpace=0",
		"-s3", "-s3.config=" + users, "-s3.port.iceberg=0",
	}
	ports := freePorts(t, 8)
	for i, part := range []string{"s3", "master", "volume", "filer"} {
		args = append(args, "-"+part+".port="+ports[2*i], "-"+part+".port.grpc="+ports[2*i+1])
	}
	endpoint := "http://127.0.0.1:" + ports[0]
	launch(t, "weed", dir, nil, args...).await(t, endpoint+"/status")
	url := newS3Bucket(t, endpoint)
	// The first write to a bucket waits for its volumes to be made.
	for _, step := range []struct{ method, body string }{{http.MethodPut, "1"}, {http.MethodDelete, ""}} {
		r, err := http.NewRequest(step.method, endpoint+"/"+Bucket+"/first", strings.NewReader(step.body))
		must(t, err)
		send(t, signed(t, r))
	}
	return url
}
