-- Run before the first `leafscar migrate`, as a superuser or as an admin with CREATEROLE and CREATEDB who may create
-- the extension `vector`. It reads three passwords from the environment: OWNER_PASSWORD, SERVICE_PASSWORD and
-- ERASER_PASSWORD. Run it again to change them.
\set ON_ERROR_STOP on
\getenv owner_password OWNER_PASSWORD
\getenv service_password SERVICE_PASSWORD
\getenv eraser_password ERASER_PASSWORD
SET client_min_messages = warning;

-- The migration gives the first three their rights.
SELECT format('CREATE ROLE leafscar_%s', name)
FROM unnest(ARRAY['serve', 'erase', 'audit', 'owner', 'service', 'eraser']) AS name
WHERE to_regrole('leafscar_' || name) IS NULL \gexec

GRANT leafscar_serve TO leafscar_erase, leafscar_service;
GRANT leafscar_erase TO leafscar_eraser;
ALTER ROLE leafscar_owner LOGIN PASSWORD :'owner_password';
ALTER ROLE leafscar_service LOGIN PASSWORD :'service_password';
ALTER ROLE leafscar_eraser LOGIN PASSWORD :'eraser_password';

-- Behind a pooler, a lone statement has only its role's settings.
SELECT format('ALTER ROLE leafscar_%s SET %s', name, setting)
FROM unnest(ARRAY['service', 'eraser']) AS name, unnest(ARRAY['synchronous_commit = on', 'jit = off']) AS setting \gexec

-- Only a member of a role can give it a database.
SELECT 'GRANT leafscar_owner TO CURRENT_USER' WHERE NOT pg_has_role('leafscar_owner', 'USAGE') \gexec

-- template1 is where a superuser can leave `vector` for an admin who may not create it.
SELECT format('CREATE DATABASE leafscar OWNER leafscar_owner ENCODING UTF8 TEMPLATE %s',
              CASE pg_encoding_to_char(encoding) WHEN 'UTF8' THEN 'template1' ELSE 'template0' END)
FROM pg_database
WHERE datname = 'template1' AND NOT EXISTS (SELECT FROM pg_database WHERE datname = 'leafscar') \gexec

\connect leafscar
SET client_min_messages = warning;
CREATE EXTENSION IF NOT EXISTS vector;
CREATE EXTENSION IF NOT EXISTS pg_trgm;
