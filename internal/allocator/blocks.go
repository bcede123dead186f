package allocator

import (
	"cmp"
	"slices"
)

// A keyRange is the keys of a Block. Without its other fields it fits in registers, which halves
// the time of a call that needs no request.
type keyRange struct{ First, Count, Stride int64 }

func newKeyRange(b Block) keyRange { return keyRange{b.First, b.Count, b.Stride} }

func (r keyRange) Last() int64 { return r.toBlock().Last() }

func (r keyRange) toBlock() Block { return Block{First: r.First, Count: r.Count, Stride: r.Stride} }

// head returns the first count keys of b, or all if it has fewer.
func head(b keyRange, count int64) keyRange {
	b.Count = min(b.Count, count)
	return b
}

// skip returns b without its first count keys.
func skip(b keyRange, count int64) keyRange {
	b.First += count * b.Stride
	b.Count -= count
	return b
}

// clip returns the keys of b that are within the limits.
func (l *limits) clip(b keyRange) keyRange { return clipBlock(b, l.floor.Load(), l.maxKey.Load()) }

// clipBlock returns the keys of b that are above floor and at most maxKey.
func clipBlock(b keyRange, floor, maxKey int64) keyRange {
	if b.Count < 1 || b.First > maxKey {
		return keyRange{}
	}
	b.Stride = max(b.Stride, 1)
	if b.Count > 1 {
		b = head(b, (maxKey-b.First)/b.Stride+1)
	}
	if b.First <= floor {
		b = skip(b, min((floor-b.First)/b.Stride+1, b.Count))
	}
	return b
}

// expandBlocks writes the keys of blocks to dst.
func expandBlocks(dst []int64, blocks []keyRange) {
	for _, b := range blocks {
		for i := range dst[:b.Count] {
			dst[i] = b.First
			b.First += b.Stride
		}
		dst = dst[b.Count:]
	}
}

// mergeAdjacent makes one block of those that follow each other without a gap.
func mergeAdjacent(blocks []keyRange) (merged []keyRange) {
	slices.SortFunc(blocks, func(a, b keyRange) int {
		return cmp.Or(cmp.Compare(a.First%a.Stride, b.First%b.Stride), cmp.Compare(a.First, b.First))
	})
	for _, b := range blocks {
		if i := len(merged) - 1; i >= 0 && merged[i].Stride == b.Stride && merged[i].Last()+b.Stride == b.First {
			merged[i].Count += b.Count
		} else {
			merged = append(merged, b)
		}
	}
	return merged
}
