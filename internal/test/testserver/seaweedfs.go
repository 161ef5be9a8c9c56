package testserver

import (
	"os"
	"path/filepath"
	"testing"
	"time"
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
		"-master.electionTimeout=1s", "-master.volumeSizeLimitMB=1024", "-volume.max=64", "-volume.minFreeSpace=0",
		"-s3", "-s3.config=" + users, "-s3.port.iceberg=0",
	}
	ports := freePorts(t, 8)
	for i, part := range []string{"s3", "master", "volume", "filer"} {
		args = append(args, "-"+part+".port="+ports[2*i], "-"+part+".port.grpc="+ports[2*i+1])
	}
	endpoint := "http://127.0.0.1:" + ports[0]
	t.Cleanup(func() { // of the sockets that it leaves behind when killed
		for _, port := range ports {
			sockets, _ := filepath.Glob("/tmp/seaweedfs-*-" + port + ".sock")
			for _, socket := range sockets {
				must(t, os.Remove(socket))
			}
		}
	})
	launch(t, "weed", dir, nil, args...).await(t, endpoint+"/status")
	// In its first 15 seconds a master holds writes up, waiting for other servers to join.
	time.Sleep(15 * time.Second)
	return newS3Bucket(t, endpoint)
}
