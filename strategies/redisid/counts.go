package redisid

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// CountDay returns the number of keys of a prefix that were reserved on a day of the configured
// zone, over all primaries and modes. Reserved keys include cached ones that were never used.
func (s *Strategy) CountDay(ctx context.Context, prefix string, year int, month time.Month, day int) (int64, error) {
	from := time.Date(year, month, day, 0, 0, 0, 0, time.UTC)
	return s.sum(ctx, prefix, from, from.AddDate(0, 0, 1))
}

// CountMonth is CountDay summed over a month.
func (s *Strategy) CountMonth(ctx context.Context, prefix string, year int, month time.Month) (int64, error) {
	from := time.Date(year, month, 1, 0, 0, 0, 0, time.UTC)
	return s.sum(ctx, prefix, from, from.AddDate(0, 1, 0))
}

// CountYear is CountDay summed over a year.
func (s *Strategy) CountYear(ctx context.Context, prefix string, year int) (int64, error) {
	from := time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC)
	return s.sum(ctx, prefix, from, from.AddDate(1, 0, 0))
}

// sum reads each day's exact key: a glob for "shop20" would also match "shop".
func (s *Strategy) sum(ctx context.Context, prefix string, from, until time.Time) (total int64, _ error) {
	if s.err != nil {
		return 0, fmt.Errorf("idgen: %s: %w", s.name, s.err)
	}
	for _, server := range s.servers {
		n, err := call(ctx, server, func(c redis.UniversalClient) (sum int64, _ error) {
			pipe := c.Pipeline()
			var days []*redis.StringCmd
			for day := from; day.Before(until); day = day.AddDate(0, 0, 1) {
				days = append(days, pipe.Get(ctx, s.dailyKey.format(prefix, day)+server.tag))
			}
			if _, err := pipe.Exec(ctx); err != nil && !errors.Is(err, redis.Nil) {
				return 0, err
			}
			for _, day := range days {
				n, err := day.Int64()
				if err != nil && !errors.Is(err, redis.Nil) {
					return 0, err
				}
				sum += n
			}
			return sum, nil
		})
		if err != nil {
			return 0, fmt.Errorf("idgen: %s: counting %q: %w", s.name, prefix, err)
		}
		total += n
	}
	return total, nil
}

// A dailyKey is Config.DailyKey cut into text and placeholders.
type dailyKey []keyPart

type keyPart struct {
	text   string
	layout bool // text is a layout for time.Format
	prefix bool
}

var (
	placeholder = regexp.MustCompile(`<[^<>]*>|[^<]+|<`)
	datePattern = regexp.MustCompile(`^<yyyy([-:/.]?)MM([-:/.]?)dd>$`)
)

func parseDailyKey(pattern string) (key dailyKey, _ error) {
	var prefixes, dates int
	for _, token := range placeholder.FindAllString(pattern, -1) {
		part := keyPart{text: token, prefix: token == "<prefix>"}
		if separators := datePattern.FindStringSubmatch(token); separators != nil {
			part = keyPart{text: strings.Join([]string{"2006", separators[1], "01", separators[2], "02"}, ""), layout: true}
			dates++
		} else if part.prefix {
			prefixes++
		}
		key = append(key, part)
	}
	if prefixes != 1 || dates != 1 || strings.ContainsAny(pattern, "{}") {
		return nil, fmt.Errorf("the DailyKey %q needs one <prefix>, one date such as <yyyy:MM:dd> or <yyyyMMdd>, and no braces", pattern)
	}
	return key, nil
}

func (k dailyKey) format(prefix string, day time.Time) string {
	key := make([]byte, 0, 64)
	for _, part := range k {
		switch {
		case part.prefix:
			key = append(key, prefix...)
		case part.layout:
			key = day.AppendFormat(key, part.text)
		default:
			key = append(key, part.text...)
		}
	}
	return string(key)
}
