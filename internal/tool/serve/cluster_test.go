package serve

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/slatekv/slatekv/cluster"
	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
	api "github.com/slatekv/slatekv/proto/slatekv/v1"
)

// group starts three nodes of one database, the first of them its writer, and returns their
// links to the store.
func group(w *World, localReads time.Duration) (nodes []*node, links []*Link) {
	peers := map[string]*pipes{"node0:1": newPipes(), "node1:1": newPipes(), "node2:1": newPipes()}
	dial := func(ctx context.Context, address string) (net.Conn, error) { return peers[address].dial(ctx, "", "") }
	for i := range len(peers) {
		o, link := w.Faulty(uint64(i))
		o.MergeOperator = db.Append()
		address := fmt.Sprintf("node%d:1", i)
		d, err := cluster.Open(w.Ctx, w.URL, "", &cluster.Options{Options: *o, LocalReads: localReads, Advertise: address, Listener: peers[address], Dial: dial})
		w.OK(err)
		w.Cleanup(func() {
			ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
			defer cancel()
			_ = d.Close(ctx)
		})
		nodes, links = append(nodes, start(w, d, Options{LocalReads: localReads})), append(links, link)
	}
	return nodes, links
}

func TestARetryOnAnotherNodeIsAppliedOnceAcrossAFailover(t *testing.T) {
	Variants(t, map[string]time.Duration{"linearizable": 0, "local reads": time.Minute}, func(w *World, localReads time.Duration) {
		nodes, links := group(w, localReads)
		const writes = 30
		feed := nodes[2].follow(nodes[2].grpc, &api.FeedRequest{})
		for i := range writes {
			if i == writes/2 {
				links[0].Once(Puts(Slots).Replies(), links[0].Kill) // the write lands, and its writer never learns so
			}
			r := &api.WriteRequest{RequestId: fmt.Sprint(i), Changes: []*api.Change{merge("k", "x")}}
			if i <= writes/2 {
				_, err := nodes[0].grpc.Write(w.Within(time.Second), r)
				w.Expect((err != nil) == (i == writes/2), "write %d: %v", i, err)
			}
			first, err := nodes[1].grpc.Write(w.Ctx, r)
			w.OK(err)
			second, err := nodes[2].json.Write(w.Ctx, r)
			w.OK(err)
			w.Expect(first.Repeated == (i <= writes/2) && second.Repeated && first.Seq == second.Seq, "write %d: got %v, then %v", i, first, second)
			w.Expect(feed.Receive() && feed.Msg().Seq == first.Seq, "write %d: the feed has %v, %v", i, feed.Msg(), feed.Err())
		}
		nodes[2].shows("k=" + strings.Repeat("x", writes))
		nodes[1].answers(http.StatusPreconditionFailed, "PUT", "/kv/k", "", "If-None-Match", "*", "Idempotency-Key", "new")

		for i, n := range nodes[1:] {
			tx := n.transact(w.Ctx)
			earlier := tx.do(begin("transaction")).GetCommitted()
			w.Expect((earlier != nil) == (i == 1), "run %d finds %v", i, earlier)
			if earlier == nil {
				tx.do(commitStep)
			}
		}
	})
}

func TestReadinessIsFreeWhileIdleAndFailsWithTheStore(t *testing.T) {
	Story(t, func(w *World) {
		nodes, links := group(w, 0)
		requests := func() (sum int64) {
			for _, n := range nodes {
				u := n.db.Stats().Requests
				sum += u.Get.Requests + u.Put.Requests + u.List.Requests
			}
			return sum
		}
		requestsOver := func(seconds int, eachSecond func()) int64 {
			before := requests()
			for range seconds {
				Pass(time.Second)
				eachSecond()
			}
			return requests() - before
		}
		probe := func(status int) {
			for _, n := range nodes {
				n.answers(status, "GET", "/readyz", "")
				n.answers(http.StatusOK, "GET", "/healthz", "")
			}
		}
		Pass(time.Minute)
		idle, probed := requestsOver(600, func() {}), requestsOver(600, func() { probe(http.StatusOK) })
		w.Expect(probed <= idle+idle/10, "ten minutes cost %d requests, and %d with probes", idle, probed)

		for _, link := range links {
			link.Refuse(func(storetest.Event) bool { return true }, objstore.ErrDenied)
		}
		Pass(30 * time.Second)
		probe(http.StatusServiceUnavailable)
	})
}
