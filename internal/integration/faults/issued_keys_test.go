package faults

import (
	"cmp"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen/internal/partition"
	"github.com/gorm-idgen/idgen/strategies"
)

// An issuedKeyLog holds every key that any client was given, as ranges.
type issuedKeyLog struct {
	mu     sync.Mutex
	blocks map[string][]strategies.Block // by sequence
}

func (l *issuedKeyLog) add(sequence string, b strategies.Block) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.blocks == nil {
		l.blocks = map[string][]strategies.Block{}
	}
	l.blocks[sequence] = append(l.blocks[sequence], b)
}

func (l *issuedKeyLog) addKeys(sequence string, keys []int64) {
	for len(keys) > 0 {
		n, stride := 1, int64(1)
		if len(keys) > 1 && keys[1] > keys[0] && keys[1]-keys[0] <= partition.MaxStride {
			stride = keys[1] - keys[0]
		}
		for n < len(keys) && keys[n] == keys[n-1]+stride {
			n++
		}
		l.add(sequence, strategies.Block{First: keys[0], Count: int64(n), Stride: stride})
		keys = keys[n:]
	}
}

func (l *issuedKeyLog) check(t *testing.T) {
	t.Helper()
	require.NotEmpty(t, l.blocks)
	for sequence, blocks := range l.blocks {
		slices.SortFunc(blocks, func(a, b strategies.Block) int { return cmp.Compare(a.First, b.First) })
		var keys int64
		var open []strategies.Block // those that reach up to the current one
		for _, b := range blocks {
			open = slices.DeleteFunc(open, func(a strategies.Block) bool { return a.Last() < b.First })
			if i := slices.IndexFunc(open, func(a strategies.Block) bool { return shareAKey(a, b) }); i >= 0 {
				t.Errorf("%s: duplicate keys in %+v and %+v", sequence, open[i], b)
				break
			}
			open, keys = append(open, b), keys+b.Count
		}
		total.keys.Add(keys)
		t.Logf("%s: %d keys in %d ranges", sequence, keys, len(blocks))
	}
}

// shareAKey needs b to start no earlier than a. After a.Stride keys, b's remainders repeat.
func shareAKey(a, b strategies.Block) bool {
	for i := range min(b.Count, a.Stride) {
		if key := b.First + i*b.Stride; key <= a.Last() && (key-a.First)%a.Stride == 0 {
			return true
		}
	}
	return false
}
