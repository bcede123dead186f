package allocator

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen/strategies"
)

func TestCoalescedCallersThatFitGetTheLastKeys(t *testing.T) {
	for name, testCase := range map[string]struct {
		counts   []int64
		expected [][]int64 // nil for ErrExhausted
	}{
		"one key each":            {[]int64{1, 1, 1, 1, 1}, [][]int64{{8}, {9}, {10}, nil, nil}},
		"after an oversized call": {[]int64{5, 1, 2}, [][]int64{nil, {8}, {9, 10}}},
		"around a call for two":   {[]int64{2, 2, 1}, [][]int64{{8, 9}, nil, {10}}},
		"only oversized calls":    {[]int64{4, 5}, [][]int64{nil, nil}},
	} {
		t.Run(name, func(t *testing.T) {
			for _, step := range []int64{1, 2, 100} {
				synctest.Test(t, func(t *testing.T) {
					a := openAllocator(t, &store{highWaterMark: 6, delay: time.Second}, step, 10)
					var callers sync.WaitGroup
					callers.Go(func() { // the others coalesce while it waits for key 7
						_, err := takeKeys(context.Background(), a, 1)
						assert.NoError(t, err)
					})
					for i, count := range testCase.counts {
						synctest.Wait()
						callers.Go(func() {
							keys, err := takeKeys(context.Background(), a, count)
							assert.Equal(t, testCase.expected[i], keys, "step=%d, caller %d", step, i)
							if keys == nil {
								assert.ErrorIs(t, err, strategies.ErrExhausted)
							}
						})
					}
					callers.Wait()
				})
			}
		})
	}
}

func TestCancelledCallerIsNotAssignedTheLastKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := openAllocator(t, &store{highWaterMark: 8, delay: time.Second}, 1, 10)
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		go func() { _, _ = takeKeys(context.Background(), a, 1) }()
		synctest.Wait()
		go func() { _, _ = takeKeys(ctx, a, 1) }()
		synctest.Wait()
		keys, err := takeKeys(t.Context(), a, 1)
		require.NoError(t, err)
		require.Equal(t, []int64{10}, keys)
	})
}
