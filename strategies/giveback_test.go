package strategies_test

import (
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/internal/testenv/keytest"
	"github.com/gorm-idgen/idgen/strategies/segment"
)

// shortRun is a process that takes n keys and closes.
func shortRun(t *testing.T, db *gorm.DB, tag string, n int) []int64 {
	t.Helper()
	p := keytest.NewPlugin(t, segment.New(db))
	keys := keytest.TakeSingleKeys(t, keytest.OpenSequence(t, p, tag), n)
	require.NoError(t, p.Close())
	return keys
}

func TestThreeShortRunsLeaveNoGap(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.All, func(t *testing.T, d testenv.Database) {
		db := d.Open(t)
		run := func() []int64 { return shortRun(t, db, "segment", 2) }
		require.Equal(t, []int64{1, 2, 3, 4, 5, 6}, slices.Concat(run(), run(), run()))
	})
}

func TestNothingIsGivenBackBelowAnotherReservation(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.All, func(t *testing.T, d testenv.Database) {
		db := d.Open(t)
		first := keytest.NewPlugin(t, segment.New(db))
		keytest.NextKey(t, keytest.OpenSequence(t, first, "segment"))
		require.EqualValues(t, 1001, keytest.NextKey(t, keytest.OpenClient(t, segment.New(db), "segment")))
		require.NoError(t, first.Close())
		require.Equal(t, []int64{2001}, shortRun(t, db, "segment", 1))
	})
}

func TestNothingIsGivenBackBelowAStart(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.All, func(t *testing.T, d testenv.Database) {
		db := d.Open(t)
		require.Equal(t, []int64{500}, shortRun(t, db, "segment,start=500", 1))
		p := keytest.NewPlugin(t, segment.New(db))
		keytest.OpenSequence(t, p, "segment,start=9000")
		require.NoError(t, p.Ready(t.Context())) // reserves, and uses nothing
		require.NoError(t, p.Close())
		require.GreaterOrEqual(t, shortRun(t, db, "segment", 1)[0], int64(9000))
	})
}

func TestJumpIsNotGivenBack(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.Servers, func(t *testing.T, d testenv.Database) {
		db := d.Open(t)
		before := keytest.NewPlugin(t, segment.New(db))
		keytest.NextKey(t, keytest.OpenSequence(t, before, "segment"))
		// The server has restarted, and has lost a reservation that came after this one.
		exec(t, db, "UPDATE idgen_segments SET incarnation = 'an earlier run' WHERE biz_type = 'default'")
		require.NoError(t, before.Close())
		require.EqualValues(t, 1000, number(t, db, "SELECT max_id FROM idgen_segments WHERE biz_type = 'default'"))

		jumped := shortRun(t, db, "segment", 1)[0]
		require.Greater(t, jumped, int64(1<<30))
		require.Equal(t, []int64{jumped + 1}, shortRun(t, db, "segment", 1))
	})
}

// A second attempt could give back the block of a process that has reserved up to the same number.
func TestGivingBackIsNotRetried(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.Servers, func(t *testing.T, d testenv.Database) {
		db, proxy := d.Open(t), testenv.StartProxy(t, d.Addr)
		p := keytest.NewPlugin(t, segment.New(d.At(proxy.Addr).Open(t)))
		keytest.NextKey(t, keytest.OpenSequence(t, p, "segment"))
		counter := func() int64 { return number(t, db, "SELECT max_id FROM idgen_segments WHERE biz_type = 'default'") }

		var attempts atomic.Int64
		proxy.Filter(func(isRequest bool, _ []byte) bool {
			if isRequest || counter() == 1000 {
				return true
			}
			attempts.Add(1)
			exec(t, db, "UPDATE idgen_segments SET max_id = 1000 WHERE biz_type = 'default'")
			return false
		})
		require.NoError(t, p.Close())
		require.EqualValues(t, 1, attempts.Load())
	})
}

func TestShortRunsAtOnceRepeatNoKey(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.Servers, func(t *testing.T, d testenv.Database) {
		db := d.Open(t)
		taken := make([][]int64, 4)
		var runners sync.WaitGroup
		for i := range taken {
			runners.Go(func() {
				for n := range 25 {
					p := keytest.NewPlugin(t, segment.New(db))
					keys := make([]int64, 1+n%3)
					for _, tag := range []string{"segment,step=4", "segment,step=3"} { // two caches on one counter
						assert.NoError(t, keytest.OpenSequence(t, p, tag).NextN(t.Context(), keys))
						taken[i] = append(taken[i], keys...)
					}
					assert.NoError(t, p.Close())
				}
			})
		}
		runners.Wait()
		keytest.RequireDistinct(t, slices.Concat(taken...))
	})
}
