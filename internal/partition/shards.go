package partition

import (
	"fmt"
	"math"
	"strconv"

	"github.com/gorm-idgen/idgen/strategies"
)

// CheckShards fails if keys that are stride apart would miss some remainder of shards.
func CheckShards(stride, shards int64) error {
	if greatestCommonDivisor(stride, max(shards, 1)) == 1 {
		return nil
	}
	coprimeStride := stride
	for greatestCommonDivisor(coprimeStride, shards) != 1 {
		coprimeStride++
	}
	return strategies.TagError{Err: fmt.Errorf("shards=%d and the primaries' stride %d share a factor, so a primary cannot reach every shard (set Stride: %d)", shards, stride, coprimeStride)}
}

// LeastCommonMultiple returns the least common multiple of a and b, or a if that would overflow. Zero counts as 1.
func LeastCommonMultiple(a, b int64) int64 {
	a, b = max(a, 1), max(b, 1)
	if factor := b / greatestCommonDivisor(a, b); a <= math.MaxInt64/factor {
		return a * factor
	}
	return a
}

func greatestCommonDivisor(a, b int64) int64 {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// CheckShardsOption is CheckShards for the text of a tag's option shards. It leaves other mistakes in that text
// to the tag's own checks.
func CheckShardsOption(stride int64, shards string) error {
	n, _ := strconv.ParseInt(shards, 10, 32)
	return CheckShards(stride, n)
}
