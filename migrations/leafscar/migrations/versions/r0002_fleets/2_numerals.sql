-- A string that spells a number gains two facets, as `projections.facets` gives them.

WITH numerals AS (
    SELECT version, found[1] AS field,
           ('x' || encode(float8send(found[2]::float8 + 0), 'hex'))::bit(64) AS bits
    FROM versions, unnest(facets) AS facet,
         regexp_match(facet, '^([^\x1f]*\x1f)s(-?[0-9]{1,30}(?:\.[0-9]{1,30})?)$') AS found
    WHERE found IS NOT NULL
), gained AS (
    SELECT version, array_agg(field || 'M') || array_agg(field || 'm' || lpad(to_hex((
               bits # CASE get_bit(bits, 0) WHEN 1 THEN x'ffffffffffffffff' ELSE x'8000000000000000' END
           )::bigint), 16, '0')) AS facets
    FROM numerals GROUP BY version
)
UPDATE versions v
SET facets = ARRAY(SELECT DISTINCT f COLLATE "C" FROM unnest(v.facets || gained.facets) AS f ORDER BY 1)
FROM gained WHERE gained.version = v.version;
