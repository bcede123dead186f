// Package partition spreads a sequence over independent servers.
//
// Each server advances a plain counter. Of the numbers that it passes, only those in its own
// partition (offset, offset+stride, ...) become keys, so servers never communicate. Each server
// records its partition, and clients follow those records. set.go reserves, and reconcile.go assigns
// and changes the partitions.
package partition

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/gorm-idgen/idgen/strategies"
)

// MaxStride is the largest stride, and so the most primaries.
const MaxStride = 1024

// fenceMark ends the record of a primary that gives no keys, because its partition is being changed.
const fenceMark = "?"

// Partition is the numbers that one primary turns into keys: Offset, Offset+Stride, and so on.
type Partition struct {
	Offset, Stride int64
	// Record is the stored form, such as "2/3". It ends in the configuration fingerprint, if there is one.
	Record string
}

// Whole is the partition of a single primary, in which every number is a key.
var Whole = New(1, 1, "")

// New returns a partition.
func New(offset, stride int64, fingerprint string) Partition {
	return Partition{offset, stride, fmt.Sprintf("%d/%d%s", offset, stride, fingerprint)}
}

// Parse reads a record, which may be fenced. It reports false unless that is a partition with this fingerprint.
func Parse(record, fingerprint string) (Partition, bool) {
	var offset, stride int64
	_, err := fmt.Sscanf(record, "%d/%d", &offset, &stride)
	parsed := New(offset, stride, fingerprint)
	if err != nil || stride <= 0 || parsed.Record != strings.TrimSuffix(record, fenceMark) {
		return Partition{}, false
	}
	return parsed, true
}

// ChooseStride returns the stride for a number of primaries and the user's setting.
func ChooseStride(primaryCount, setting int) (int64, error) {
	switch {
	case primaryCount == 0:
		return 0, errors.New("no store was passed to New")
	case setting == 0 && primaryCount <= MaxStride:
		return int64(primaryCount), nil
	case setting < primaryCount || setting > MaxStride:
		return 0, fmt.Errorf("the Stride %d is not between the number of primaries (%d) and %d", setting, primaryCount, MaxStride)
	}
	return int64(setting), nil
}

// CounterLimit returns the highest value that a counter may reach without passing a key of the
// partition above maxKey. It is less than one stride from maxKey.
func (p Partition) CounterLimit(maxKey int64) int64 {
	distance := ((p.Offset-1-maxKey)%p.Stride + p.Stride) % p.Stride
	return min(maxKey, math.MaxInt64-distance) + distance
}

// CountRemaining returns the number of keys of the partition that are above position and at most maxKey.
func (p Partition) CountRemaining(position, maxKey int64) int64 {
	return max(p.CounterLimit(maxKey)-position, 0) / p.Stride
}

// Contains reports whether number is a key of the partition.
func (p Partition) Contains(number int64) bool { return (number-p.Offset)%p.Stride == 0 }

// selectKeys returns the numbers of reservedRange that are in the partition.
func (p Partition) selectKeys(reservedRange strategies.Block) strategies.Block {
	keys := reservedRange
	keys.First += (p.Offset - keys.First%p.Stride + p.Stride) % p.Stride
	keys.Count = (reservedRange.Last()-keys.First)/p.Stride + 1
	keys.Stride = p.Stride
	return keys
}

func (p Partition) overlaps(other Partition) bool {
	return (p.Offset-other.Offset)%greatestCommonDivisor(p.Stride, other.Stride) == 0
}
