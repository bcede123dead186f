package partition

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen/strategies"
)

var seeds = flag.Uint64("seeds", 150, "how many random histories each test tries")

// A history is four servers, and every key that their clients have had.
type history struct {
	*testing.T
	random  *rand.Rand
	servers [4]fakeServer

	mu   sync.Mutex
	keys map[int64]bool
}

func onHistories(t *testing.T, n uint64, test func(*history)) {
	for seed := range n {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				test(&history{T: t, random: rand.New(rand.NewPCG(seed, 0)), keys: map[int64]bool{}})
			})
		})
	}
}

func (h *history) client(servers ...int) strategies.Source {
	set := &Set{Stride: int64(len(servers))}
	for _, i := range servers {
		set.Add(fakeStore{&h.servers[i], rand.New(rand.NewPCG(h.random.Uint64(), 0))}, new(Health))
	}
	return set.Source()
}

func request(count int64) strategies.Request {
	return strategies.Request{Count: count}
}

func (h *history) use(b strategies.Block) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for key := b.First; key <= b.Last() && !h.Failed(); key += b.Stride {
		if h.keys[key] {
			h.Errorf("the key %d of %+v is repeated", key, b)
		}
		h.keys[key] = true
	}
}

func (h *history) take(client strategies.Source, count int64) error {
	block, err := client.Reserve(h.Context(), request(count))
	if err == nil {
		h.use(block)
	}
	return err
}

// growingList returns the first few servers. Lists get longer in the course of a second.
func (h *history) growingList(millis int) []int {
	return []int{0, 1, 2, 3}[:1+h.random.IntN(1+millis/250)]
}

// race runs clients that start at random times within a second. Half of them crash, and the others
// give back most of their last block. It returns the errors that no crash explains.
func (h *history) race(listAt func(millis int) []int) (errs []error) {
	var clients sync.WaitGroup
	for range 10 {
		start := h.random.IntN(1000)
		client := h.client(listAt(start)...)
		life, count := time.Hour, 2+h.random.Int64N(40)
		if h.random.IntN(2) == 0 {
			life = time.Duration(h.random.IntN(200)) * time.Millisecond
		}
		clients.Go(func() {
			time.Sleep(time.Duration(start) * time.Millisecond)
			ctx, crash := context.WithTimeout(h.Context(), life)
			defer crash()
			for left := 30; left >= 0 && ctx.Err() == nil; left-- {
				block, err := client.Reserve(ctx, request(count))
				switch {
				case err == nil && left > 0:
					h.use(block)
				case err == nil:
					h.use(strategies.Block{First: block.First, Count: 1, Stride: block.Stride})
					_ = client.Release(ctx, strategies.Block{First: block.First + block.Stride, Count: block.Count - 1, Stride: block.Stride})
				case ctx.Err() == nil:
					h.mu.Lock()
					errs = append(errs, err)
					h.mu.Unlock()
				}
			}
		})
	}
	clients.Wait()
	return errs
}

// requireAllServe checks that a client with the whole list can finish whatever was left undone.
func (h *history) requireAllServe() {
	client := h.client(0, 1, 2, 3)
	for range 8 {
		require.NoError(h, h.take(client, 500))
	}
	for i := range h.servers {
		require.Equal(h, fmt.Sprint(i+1, "/4"), h.servers[i].disk().record)
	}
}

func TestClientsRaceAndCrashWhileTheListGrows(t *testing.T) {
	onHistories(t, *seeds, func(h *history) {
		assert.Empty(h, h.race(h.growingList))
		h.requireAllServe()
	})
}

func TestShorterListsCauseNoJumpWhileOneServerIsAdded(t *testing.T) {
	onHistories(t, *seeds, func(h *history) {
		require.NoError(h, h.take(h.client(0, 1, 2), 10))
		assert.Empty(h, h.race(h.growingList))
		h.requireAllServe()
		require.Less(h, h.servers[0].disk().counter, int64(1e9))
	})
}

func TestClientsLeaveOutServersWhileTheListGrows(t *testing.T) {
	lists := [][]int{{0}, {1}, {2}, {0, 2}, {1, 2}, {0, 1}, {0, 1, 2, 3}, {0, 1, 2, 3}, {1, 2, 3}, {0, 2, 3}}
	onHistories(t, *seeds, func(h *history) {
		require.NoError(h, h.take(h.client(0, 1, 2), 10))
		assert.Empty(h, h.race(func(int) []int { return lists[h.random.IntN(len(lists))] }))
		h.requireAllServe()
	})
}

func TestServersGoDownWhileTheListGrows(t *testing.T) {
	onHistories(t, *seeds, func(h *history) {
		var outages sync.WaitGroup
		for range 4 {
			server, from, length := &h.servers[h.random.IntN(4)], h.random.IntN(1200), h.random.IntN(300)
			outages.Go(func() {
				time.Sleep(time.Duration(from) * time.Millisecond)
				server.setDown(true)
				time.Sleep(time.Duration(length) * time.Millisecond)
				server.setDown(false)
			})
		}
		for _, err := range h.race(h.growingList) {
			require.NotErrorIs(h, err, strategies.ErrMisconfigured)
		}
		outages.Wait()
		h.requireAllServe()
	})
}

// The first server is left alone: a client that lists no other could not tell that it is stale.
func TestServerComesBackBlankOrOlderWhileTheListGrows(t *testing.T) {
	onHistories(t, *seeds, func(h *history) {
		require.NoError(h, h.take(h.client(0, 1), 10))
		server, saveAfter, restoreAfter := &h.servers[1+h.random.IntN(3)], h.random.IntN(1000), h.random.IntN(1000)
		var fault sync.WaitGroup
		fault.Go(func() {
			time.Sleep(time.Duration(saveAfter) * time.Millisecond)
			disk := server.disk()
			time.Sleep(time.Duration(restoreAfter) * time.Millisecond)
			server.restore(disk)
		})
		h.race(h.growingList)
		fault.Wait()
		h.requireAllServe()
	})
}

func TestServerThatWasFarAheadComesBackBlank(t *testing.T) {
	onHistories(t, 40, func(h *history) {
		h.race(h.growingList)
		h.requireAllServe()
		ahead := h.random.IntN(4)
		require.NoError(h, h.take(h.client(ahead), 5000))
		h.servers[ahead].restore(fakeDisk{})
		h.requireAllServe()
	})
}

func TestClientThatSleptThroughAChangeDistrustsAnOlderRecord(t *testing.T) {
	onHistories(t, 1, func(h *history) {
		sleeper := h.client(0, 1)
		require.NoError(h, h.take(sleeper, 10)) // its next turn is the second server's
		older := h.servers[1].disk()
		require.NoError(h, h.take(h.client(0, 1, 2), 10))
		h.servers[1].restore(older)

		block, err := sleeper.Reserve(h.Context(), request(10))
		require.NoError(h, err)
		require.EqualValues(h, 3, block.Stride)
	})
}

func TestListsInOppositeOrdersNeverShareAKey(t *testing.T) {
	onHistories(t, *seeds, func(h *history) {
		var served [2]bool
		var clients sync.WaitGroup
		for i, client := range []strategies.Source{h.client(0, 1, 2), h.client(2, 1, 0)} {
			clients.Go(func() {
				for range 6 {
					served[i] = h.take(client, 10) == nil
				}
			})
		}
		clients.Wait()
		require.NotEqual(h, [2]bool{true, true}, served)
	})
}

func TestStrideMustFitTheShardsOfEveryClient(t *testing.T) {
	onHistories(t, 1, func(h *history) {
		sharded := request(1)
		sharded.Shards = 4
		_, err := h.client(0).Reserve(h.Context(), sharded)
		require.NoError(h, err)

		require.ErrorContains(h, h.take(h.client(0, 1), 1), "Stride: 3")
		require.Equal(h, "1/1", h.servers[0].disk().record)
		require.Empty(h, h.servers[1].disk().record)
		require.NoError(h, h.take(h.client(0, 1, 2), 1))
	})
}
