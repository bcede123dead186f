package main

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // for -zone, in a container without zone files

	"github.com/google/uuid"
	"github.com/oklog/ulid/v2"

	"github.com/gorm-idgen/idgen/strategies/redisid"
	"github.com/gorm-idgen/idgen/strategies/snowflake"
)

const timeFormat = "2006-01-02T15:04:05.000Z07:00"

// parts is a key taken apart. It has only what that kind of key holds.
type parts struct {
	Time     string `json:"time,omitempty"`
	Worker   *int   `json:"worker,omitempty"`
	Sequence *int64 `json:"sequence,omitempty"`
	Version  *int   `json:"version,omitempty"`
	Prefix   string `json:"prefix,omitempty"`
	UUID     string `json:"uuid,omitempty"`
}

func (p parts) lines() (lines []string) {
	add := func(name, value string) {
		if value != "" {
			lines = append(lines, name+"\t"+value)
		}
	}
	add("time", p.Time)
	add("worker", decimal(p.Worker))
	add("sequence", decimal(p.Sequence))
	add("version", decimal(p.Version))
	add("prefix", p.Prefix)
	add("uuid", p.UUID)
	return lines
}

func decimal[N int | int64](n *N) string {
	if n == nil {
		return ""
	}
	return fmt.Sprint(*n)
}

// A decoder has the settings that keys were made with.
type decoder struct {
	layout snowflake.Layout
	epoch  time.Time
	zone   *time.Location
}

func decode(in *invocation) error {
	d := decoder{zone: time.UTC}
	in.flags.Func("layout", "Config.Layout of snowflake: twitter, sonyflake, javascript, or your own as in\n'time:39x10ms sequence:8 worker:16'", d.setLayout)
	in.flags.Func("epoch", "Config.Epoch of redis or snowflake, such as 2025-01-01 or 2025-01-01T00:00:00+08:00", d.setEpoch)
	in.flags.Func("zone", "Config.Zone of redis, such as Asia/Shanghai", func(name string) (err error) {
		d.zone, err = time.LoadLocation(name)
		return err
	})
	operands, err := in.parse("redis|snowflake|uuid|ulid|typeid", "KEY")
	if err != nil {
		return err
	}
	kind, key := operands[0], operands[1]
	split := map[string]func(string) (parts, error){"redis": d.redis, "snowflake": d.snowflake, "uuid": splitUUID, "ulid": splitULID, "typeid": splitTypeID}[kind]
	if split == nil {
		return usagef("unknown kind of key %q (use redis, snowflake, uuid, ulid or typeid)", kind)
	}
	p, err := split(key)
	if err != nil {
		return usagef("cannot decode %q as %s: %s", key, kind, strings.TrimPrefix(err.Error(), "idgen: "))
	}
	return in.print(p, p.lines())
}

func (d *decoder) setEpoch(text string) (err error) {
	if d.epoch, err = time.Parse(time.DateOnly, text); err != nil {
		d.epoch, err = time.Parse(time.RFC3339, text)
	}
	return err
}

// setLayout takes a preset, or a layout as the table of workers records it.
func (d *decoder) setLayout(text string) error {
	presets := map[string]snowflake.Layout{"twitter": snowflake.Twitter, "sonyflake": snowflake.Sonyflake, "javascript": snowflake.JavaScript}
	l, known := presets[strings.ToLower(text)]
	if !known {
		_, workerFirst := fmt.Sscanf(text, "time:%dx%dms worker:%d sequence:%d", &l.TimeBits, &l.Unit, &l.WorkerBits, &l.SequenceBits)
		_, workerLast := fmt.Sscanf(text, "time:%dx%dms sequence:%d worker:%d", &l.TimeBits, &l.Unit, &l.SequenceBits, &l.WorkerBits)
		if workerFirst != nil && workerLast != nil {
			return errors.New("use twitter, sonyflake, javascript, or widths as in 'time:41x1ms worker:10 sequence:12'")
		}
		l.Unit, l.WorkerLowest = l.Unit*time.Millisecond, workerLast == nil
	}
	d.layout = l
	return nil
}

var errNotInt64 = errors.New("it is not a whole number that fits an int64")

func (d decoder) redis(text string) (parts, error) {
	key, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return parts{}, errNotInt64
	}
	p, err := redisid.Config{Epoch: d.epoch, Zone: d.zone}.New().Decode(key)
	return parts{Time: p.Time.Format(time.RFC3339), Sequence: new(int64(p.Sequence))}, err
}

func (d decoder) snowflake(text string) (parts, error) {
	key, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return parts{}, errNotInt64
	}
	p, err := snowflake.Config{Layout: d.layout, Epoch: d.epoch}.New(nil).Decode(key)
	return parts{Time: p.Time.Format(timeFormat), Worker: &p.Worker, Sequence: new(int64(p.Sequence))}, err
}

func splitUUID(text string) (parts, error) {
	id, err := uuid.Parse(text)
	return uuidParts(id), err
}

func uuidParts(id uuid.UUID) parts {
	p := parts{Version: new(int(id.Version())), UUID: id.String()}
	// Not version 6, which idgen does not make, and whose time google/uuid v1.6.0 reads wrongly.
	if id.Variant() == uuid.RFC4122 && (id.Version() == 1 || id.Version() == 7) {
		p.Time = time.Unix(id.Time().UnixTime()).UTC().Format(timeFormat)
	}
	return p
}

func splitULID(text string) (parts, error) {
	id, err := ulid.ParseStrict(text)
	return parts{Time: id.Timestamp().UTC().Format(timeFormat), UUID: uuid.UUID(id).String()}, err
}

var typeID = regexp.MustCompile(`^(?:([a-z](?:[a-z_]{0,61}[a-z])?)_)?([0-9a-z]{26})$`)

func splitTypeID(text string) (parts, error) {
	match := typeID.FindStringSubmatch(text)
	if match == nil {
		return parts{}, errors.New("it is not like user_01h455vb4pex5vsknk084sn02q")
	}
	id, err := ulid.ParseStrict(match[2]) // the two share their encoding
	p := uuidParts(uuid.UUID(id))
	p.Prefix = match[1]
	return p, err
}
