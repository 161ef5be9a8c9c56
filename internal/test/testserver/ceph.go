package testserver

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// cephConfig describes a cluster of one monitor, one store in memory and one gateway.
const cephConfig = `[global]
fsid = {id}
mon host = v2:127.0.0.1:{monitor}
public addr = 127.0.0.1
cluster addr = 127.0.0.1
auth cluster required = none
auth service required = none
auth client required = none
ms mon client mode = crc
osd pool default size = 1
osd pool default pg num = 2
osd pool default pgp num = 2
osd pool default pg autoscale mode = off
osd crush chooseleaf type = 0
osd objectstore = memstore
memstore device bytes = 1500000000
mon data avail crit = 1
rgw frontends = beast endpoint=127.0.0.1:{gateway}
mon data = {dir}/mon
osd data = {dir}/osd
rgw data = {dir}
run dir = {dir}
crash dir = {dir}
admin socket =
log file = {dir}/$name.log
mon cluster log file = {dir}/cluster.log
`

// Ceph returns the s3:// URL of a bucket on the gateway of a new Ceph cluster.
func Ceph(t testing.TB) string {
	t.Helper()
	if os.Getenv("SLATEKV_TEST_CEPH") != "1" {
		t.Skip("SLATEKV_TEST_CEPH is not 1")
	}
	const id = "5a1a7e00-0000-4000-8000-000000000001"
	dir, ports := t.TempDir(), freePorts(t, 2)
	config := strings.NewReplacer("{id}", id, "{dir}", dir, "{monitor}", ports[0], "{gateway}", ports[1]).Replace(cephConfig)
	must(t, os.WriteFile(filepath.Join(dir, "ceph.conf"), []byte(config), 0o600))
	must(t, os.Mkdir(filepath.Join(dir, "osd"), 0o700))
	env := []string{"CEPH_CONF=" + filepath.Join(dir, "ceph.conf")}
	run := func(program string, args ...string) {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		cmd := exec.CommandContext(ctx, find(t, program), args...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", program, err, output)
		}
	}
	run("monmaptool", "--create", "--addv", "a", "[v2:127.0.0.1:"+ports[0]+"]", "--fsid", id, "monmap")
	run("ceph-mon", "--mkfs", "-i", "a", "--monmap", "monmap")
	launch(t, "ceph-mon", dir, env, "-i", "a", "-f")
	run("ceph", "osd", "create", id)
	run("ceph-osd", "-i", "0", "--mkfs", "--osd-uuid", id)
	launch(t, "ceph-osd", dir, env, "-i", "0", "-f")
	run("radosgw-admin", "user", "create", "--uid=test", "--display-name=test", "--access-key="+s3User, "--secret-key="+s3Secret)
	endpoint := "http://127.0.0.1:" + ports[1]
	launch(t, "radosgw", dir, env, "-f", "-n", "client.rgw", "--ms_mon_client_mode=crc", "--auth_client_required=none").await(t, endpoint)
	return newS3Bucket(t, endpoint)
}
