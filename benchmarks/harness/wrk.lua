-- Arguments: a request template, the first id, progress steps (0 calls `add`), session ids.
local template, id, steps, sessions, thread
local waiting = {}

function setup(started) thread = started end

function init(args)
  template, id, steps = args[1], tonumber(args[2]), tonumber(args[3])
  sessions = { unpack(args, 4) }
  right, wrong = 0, 0
end

function request()
  id = id + 1
  waiting[id] = true
  if #sessions > 0 then wrk.headers["Mcp-Session-Id"] = sessions[id % #sessions + 1] end
  return wrk.format("POST", nil, nil, template:format(id, id))
end

local function is_right(body)
  local answered = tonumber(body:match('"id":(%d+)'))
  if not waiting[answered] or body:find('"isError":true', 1, true) then return false end
  waiting[answered] = nil
  if steps == 0 then
    return body:find('"structuredContent":{"result":' .. (answered + 1) .. "}", 1, true)
  end
  local _, reports = body:gsub('"progressToken":' .. answered .. "[,}]", "")
  return reports == steps and body:find('"text":"done"', 1, true)
end

function response(status, headers, body)
  if status == 200 and is_right(body) then
    right = right + 1
  else
    wrong = wrong + 1
    example = status .. " " .. body
  end
end

function done(summary, latency)
  local errors = thread:get("wrong")
  for _, count in pairs(summary.errors) do errors = errors + count end
  print(thread:get("example") or "")
  print(('{"right":%d,"errors":%d,"seconds":%f,"p50_ms":%f,"p99_ms":%f}'):format(
    thread:get("right"), errors, summary.duration / 1e6,
    latency:percentile(50) / 1e3, latency:percentile(99) / 1e3))
end
